// The arrays of a batch, and their way into libtorch or any other library that reads DLPack.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "stoker/buffer.h"
#include "stoker/error.h"

namespace stoker {

struct ScalarType {
  // DLPack's numbers.
  enum Code : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4, kComplex = 5, kBool = 6 };

  Code code = kUInt;
  uint8_t bits = 8;

  template <class T>
  static constexpr ScalarType of() {
    static_assert(std::is_arithmetic_v<T>);
    const Code whole = std::is_same_v<T, bool> ? kBool : std::is_signed_v<T> ? kInt : kUInt;
    return {std::is_floating_point_v<T> ? kFloat : whole, 8 * sizeof(T)};
  }

  // As torch and NumPy call it, such as "float32".
  std::string name() const;

  bool operator==(const ScalarType&) const = default;
};

// A contiguous array in host memory. Copies share the values, which last as long as any of them,
// and may die on any thread.
class Tensor {
 public:
  Tensor() : Tensor({}, {}, {0}) {}
  Tensor(Buffer values, ScalarType type, std::vector<int64_t> shape);

  ScalarType type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  std::span<std::byte> bytes() const { return values_->as<std::byte>(); }

  // Every value, row after row. Throws `InputError` if they are of another type.
  template <class T>
  std::span<T> as() const {
    const ScalarType wanted = ScalarType::of<std::remove_const_t<T>>();
    if (wanted != type_) {
      throw InputError(concat("the tensor holds ", type_.name(), ", but was read as ",
                              wanted.name(), "; ask its type() first"));
    }
    return values_->as<T>();
  }

 private:
  std::shared_ptr<Buffer> values_;
  ScalarType type_;
  std::vector<int64_t> shape_;
};

// Shares the values, without a copy, until the receiver calls the result's deleter. `Managed` is
// `DLManagedTensor` or `DLManagedTensorVersioned`, from the receiver's own dlpack.h:
//
//   at::Tensor x = at::fromDLPack(stoker::to_dlpack<DLManagedTensor>(batch.nodes()["x"]));
template <class Managed>
Managed* to_dlpack(Tensor tensor) {
  struct Export {
    Tensor tensor;
    std::vector<int64_t> strides;
    Managed managed;
  };
  const std::vector<int64_t>& sizes = tensor.shape();
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim > 1; --dim) {
    strides[dim - 2] = strides[dim - 1] * sizes[dim - 1];
  }
  auto* const owner = new Export{std::move(tensor), std::move(strides), {}};
  Managed& managed = owner->managed;
  managed.manager_ctx = owner;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  if constexpr (requires { managed.version; }) managed.version = {1, 0};

  constexpr int kCpu = 1;
  auto& view = managed.dl_tensor;
  view.data = owner->tensor.bytes().data();
  view.device.device_type = static_cast<decltype(view.device.device_type)>(kCpu);
  view.ndim = static_cast<int32_t>(owner->strides.size());
  view.dtype = {owner->tensor.type().code, owner->tensor.type().bits, 1};
  view.shape = const_cast<int64_t*>(owner->tensor.shape().data());
  view.strides = owner->strides.data();
  return &managed;
}

}  // namespace stoker
