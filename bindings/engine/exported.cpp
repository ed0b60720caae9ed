#include "engine/exported.h"

#include <array>

namespace stoker::bindings {
namespace {

// The start of DLPack 1's `DLPackExchangeAPI`.
struct ExchangeApi {
  uint32_t major;
  uint32_t minor;
  const void* previous;
  std::array<const void*, 3> for_managed_tensors;
  int (*describe)(void* tensor, nb::dlpack::dltensor* out);
};

const void* field(const void* object, size_t index) {
  return static_cast<const void* const*>(object)[index];
}

// Which of an object's first few fields points to `target`'s C++ object.
std::optional<size_t> field_for(const void* object, nb::handle target) {
  const auto wanted = nb::cast<uintptr_t>(target.attr("_cdata"));
  for (size_t index = 0; index < 5; ++index) {
    if (reinterpret_cast<uintptr_t>(field(object, index)) == wanted) return index;
  }
  return {};
}

// Its handles are never released, as they may outlive the interpreter.
struct Torch {
  nb::handle tensor = nb::getattr(nb::module_::import_("torch"), "Tensor").release();
  nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  nb::handle to_dlpack =
      nb::getattr(nb::module_::import_("torch.utils.dlpack"), "to_dlpack").release();
  // Several times as quick as `to_dlpack`, but older versions of torch lack it.
  decltype(ExchangeApi::describe) describe = nullptr;
  // The way from a tensor to its `TensorImpl` and on to its storage, for prefetching only.
  std::optional<size_t> impl_field;
  std::optional<size_t> storage_field;

  Torch() {
    const nb::object example = tensor(0);
    impl_field = field_for(example.ptr(), example);
    if (impl_field) {
      storage_field =
          field_for(field(example.ptr(), *impl_field), example.attr("untyped_storage")());
    }
    constexpr const char* kName = "dlpack_exchange_api";
    const nb::object capsule = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return;
    const auto* const api = static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    if (api->major == 1) describe = api->describe;
  }
};

const Torch& the_torch() {
  // The GIL guards it. A static's own lock could deadlock, as an import may let go of the GIL.
  static const Torch* torch = nullptr;
  if (torch == nullptr) torch = new Torch();
  return *torch;
}

}  // namespace

void Exported::prefetch(std::span<PyObject* const> values) {
  const Torch& torch = the_torch();
  const auto for_impls = [&](const auto& visit) {
    for (const nb::handle value : values) {
      if (value.type().is(torch.tensor)) visit(field(value.ptr(), *torch.impl_field));
    }
  };
  if (torch.impl_field) for_impls([](const void* impl) { prefetch_bytes(impl, 256); });
  if (torch.storage_field) {
    for_impls([&](const void* impl) { prefetch_bytes(field(impl, *torch.storage_field), 128); });
  }
}

std::optional<Exported> Exported::of(nb::handle value) {
  const Torch& torch = the_torch();
  if (!value.type().is(torch.tensor)) return {};
  Exported exported;
  bool described = false;
  if (torch.describe != nullptr) {
    described = torch.describe(value.ptr(), &exported.tensor_) == 0;
  } else if (PyObject* const capsule = PyObject_CallOneArg(torch.to_dlpack.ptr(), value.ptr())) {
    exported.capsule_ = nb::steal(capsule);
    const void* const tensor = PyCapsule_GetPointer(capsule, "dltensor");
    described = tensor != nullptr;
    if (described) exported.tensor_ = *static_cast<const nb::dlpack::dltensor*>(tensor);
  }
  if (!described) {  // It is sparse, nested or quantised.
    PyErr_Clear();
    return {};
  }
  using Code = nb::dlpack::dtype_code;
  if (exported.tensor_.device.device_type != nb::device::cpu::value) return {};
  if (exported.holds(Code::Complex)) return {};
  if (!exported.holds(Code::Int) && nb::getattr(value, torch.requires_grad).is(Py_True)) return {};
  return exported;
}

std::optional<Piece> Exported::piece(std::optional<size_t> dim) const {
  return piece_of(static_cast<const std::byte*>(tensor_.data) + tensor_.byte_offset, shape(),
                  {tensor_.strides, dims()}, dim, tensor_.dtype.bits / 8);
}

bool Exported::may_be_negated() const {
  if (!holds(nb::dlpack::dtype_code::Float) || dims() == 0) return false;
  size_t last = dims() - 1;
  while (last > 0 && shape()[last] == 1 && tensor_.strides[last] == 1) --last;
  return tensor_.strides[last] > 1;
}

}  // namespace stoker::bindings
