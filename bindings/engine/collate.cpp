#include "collate/collate.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <numeric>

#include "arrays.h"
#include "core/stopwatch.h"
#include "core/task_queue.h"
#include "engine/parts.h"

namespace stoker::bindings {
namespace {

using Numbers = HostArray<const int64_t>;

// A tensor's memory as DLPack describes it. nanobind's own import goes through Python code, which
// takes longer than PyG needs to collate the tensor.
class Exported {
 public:
  // Nothing but for a dense, real `torch.Tensor` on the CPU that needs no gradient.
  static std::optional<Exported> of(nb::handle value) {
    // Never released, as they may outlive the interpreter.
    static const nb::handle kTensor =
        nb::getattr(nb::module_::import_("torch"), "Tensor").release();
    static const nb::handle kExport =
        nb::getattr(nb::module_::import_("torch.utils.dlpack"), "to_dlpack").release();
    static const nb::handle kRequiresGrad = PyUnicode_InternFromString("requires_grad");
    if (!value.type().is(kTensor) || nb::getattr(value, kRequiresGrad).is(Py_True)) return {};
    nb::object capsule = nb::steal(PyObject_CallOneArg(kExport.ptr(), value.ptr()));
    if (!capsule.is_valid()) {  // It is sparse, nested or quantised.
      PyErr_Clear();
      return {};
    }
    Exported exported(std::move(capsule));
    if (exported->device.device_type != nb::device::cpu::value) return {};
    if (exported.holds(nb::dlpack::dtype_code::Complex)) return {};
    return exported;
  }

  const nb::dlpack::dltensor* operator->() const { return tensor_; }
  std::span<const int64_t> shape() const { return {tensor_->shape, dims()}; }

  std::optional<Piece> piece(std::optional<size_t> dim) const {
    return piece_of(static_cast<const std::byte*>(tensor_->data) + tensor_->byte_offset, shape(),
                    {tensor_->strides, dims()}, dim, tensor_->dtype.bits / 8);
  }

  // Torch negates the imaginary part of a conjugate lazily, and DLPack does not tell.
  bool may_be_negated() const {
    return holds(nb::dlpack::dtype_code::Float) && dims() > 0 && tensor_->strides[dims() - 1] > 1;
  }

 private:
  explicit Exported(nb::object capsule)
      : capsule_(std::move(capsule)),
        tensor_(
            static_cast<nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"))) {
    if (tensor_ == nullptr) throw nb::python_error();
  }

  size_t dims() const { return tensor_->ndim; }
  bool holds(nb::dlpack::dtype_code code) const {
    return tensor_->dtype.code == static_cast<uint8_t>(code);
  }

  nb::object capsule_;
  const nb::dlpack::dltensor* tensor_;
};

// One attribute of a batch's graphs. Holds the tensors that it points into.
class Pieces {
 public:
  static std::optional<Pieces> of_tensors(const nb::list& tensors, std::optional<size_t> dim) {
    std::optional<Pieces> pieces = like(tensors[0], dim, tensors.size());
    size_t at = 0;
    for (const nb::handle tensor : tensors) {
      if (!pieces || !pieces->set(at++, tensor)) return {};
    }
    return pieces;
  }

  static std::optional<Pieces> of_slices(nb::handle whole, size_t dim, nb::handle offsets,
                                         const Numbers& rows) {
    std::optional<Pieces> pieces = like(whole, dim, rows.size());
    const std::optional<Piece> all = pieces ? pieces->hold(whole) : std::nullopt;
    const std::optional<Exported> ends = Exported::of(offsets);
    if (!pieces || !all || !ends) return {};
    if ((*ends)->dtype != nb::dtype<int64_t>() || (*ends)->ndim != 1) return {};
    const std::optional<Piece> list = ends->piece(0);
    if (!list || list->unit_stride != sizeof(int64_t)) return {};
    const auto* const offset = reinterpret_cast<const int64_t*>(list->data);
    for (size_t at = 0; const int64_t row : span_of(rows)) {
      if (row < 0 || row + 1 >= list->length) return {};
      const std::optional<Piece> part = part_of(*all, offset[row], offset[row + 1]);
      if (!part) return {};
      pieces->pieces_[at++] = *part;
    }
    return pieces;
  }

  // False if the tensor cannot be joined to the others as it is.
  bool set(size_t at, nb::handle tensor) {
    const std::optional<Piece> piece = hold(tensor);
    if (piece) pieces_.at(at) = *piece;
    return piece.has_value();
  }

  std::vector<int64_t> lengths() const {
    std::vector<int64_t> lengths(pieces_.size());
    std::ranges::transform(pieces_, lengths.begin(), &Piece::length);
    return lengths;
  }

  std::vector<int64_t> joined_shape() const {
    std::vector<int64_t> shape = shape_;
    if (!dim_) shape.insert(shape.begin(), 0);
    int64_t& total = shape[dim_.value_or(0)] = 0;
    for (const Piece& piece : pieces_) total += piece.length;
    return shape;
  }

  Concatenation concatenation() const {
    const auto product = [](auto begin, auto end) {
      return std::accumulate(begin, end, int64_t{1}, std::multiplies<>());
    };
    const auto split = shape_.begin() + static_cast<int64_t>(dim_.value_or(0));
    return {.pieces = pieces_,
            .runs = product(shape_.begin(), split),
            .unit_bytes = product(dim_ ? split + 1 : split, shape_.end()) * dtype_.bits / 8};
  }

 private:
  static std::optional<Pieces> like(nb::handle tensor, std::optional<size_t> dim, size_t count) {
    const std::optional<Exported> example = Exported::of(tensor);
    if (!example || (dim && *dim >= example->shape().size())) return {};
    Pieces pieces;
    pieces.dtype_ = (*example)->dtype;
    pieces.shape_.assign(example->shape().begin(), example->shape().end());
    pieces.dim_ = dim;
    pieces.pieces_.resize(count);
    pieces.held_.reserve(count);
    return pieces;
  }

  bool fits(const Exported& tensor) const {
    const std::span<const int64_t> shape = tensor.shape();
    if (tensor->dtype != dtype_ || shape.size() != shape_.size()) return false;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (dim != dim_ && shape[dim] != shape_[dim]) return false;
    }
    return true;
  }

  std::optional<Piece> hold(nb::handle tensor) {
    const std::optional<Exported> exported = Exported::of(tensor);
    if (!exported || !fits(*exported)) return {};
    const std::optional<Piece> piece = exported->piece(dim_);
    if (piece && !exported->may_be_negated()) {
      held_.push_back(nb::borrow(tensor));
      return piece;
    }
    const auto copy =
        Exported::of(held_.emplace_back(tensor.attr("resolve_neg")().attr("contiguous")()));
    return copy ? copy->piece(dim_) : std::nullopt;
  }

  nb::dlpack::dtype dtype_;
  std::vector<int64_t> shape_;
  std::optional<size_t> dim_;
  std::vector<Piece> pieces_;
  std::vector<nb::object> held_;
};

// All the copying for one batch. Holds what it reads and writes.
struct Collation {
  std::vector<Concatenation> concatenations;
  std::vector<Assignment> assignments;
  std::vector<nb::object> held;
  double seconds = 0;

  void concatenate(nb::pointer_and_handle<Pieces> pieces, Shift shift,
                   const std::optional<Numbers>& steps) {
    Concatenation work = pieces.p->concatenation();
    work.shift = shift;
    if (steps) {
      work.steps.assign(steps->data(), steps->data() + steps->size());
      work.width = std::ssize(work.steps) / std::ssize(work.pieces);
      STOKER_ASSERT(steps->shape(0) == work.pieces.size());
      STOKER_ASSERT(work.width == 1 || work.width == work.runs);
    }
    concatenations.push_back(std::move(work));
    held.push_back(nb::borrow(pieces.h));
  }

  int64_t assign(const Numbers& lengths) {
    const std::span<const int64_t> counts = span_of(lengths);
    if (std::ranges::any_of(counts, [](int64_t count) { return count < 0; })) {
      throw InputError(
          concat("a graph's num_nodes is ", std::ranges::min(counts), ", but cannot be negative"));
    }
    assignments.push_back({{counts.begin(), counts.end()}});
    return std::accumulate(counts.begin(), counts.end(), int64_t{0});
  }

  void aim(const std::vector<uintptr_t>& outputs, uintptr_t ledger, nb::object owner) {
    STOKER_ASSERT(outputs.size() == concatenations.size() + 2 * assignments.size());
    auto output = outputs.begin();
    auto* entry = reinterpret_cast<int64_t*>(ledger);
    for (Concatenation& work : concatenations) {
      work.joined = reinterpret_cast<std::byte*>(*output++);
      work.offsets = entry;
      work.shifts = work.offsets + work.pieces.size() + 1;
      entry = work.shifts + work.pieces.size() * work.width;
    }
    for (Assignment& work : assignments) {
      work.owners = reinterpret_cast<int64_t*>(*output++);
      work.offsets = reinterpret_cast<int64_t*>(*output++);
    }
    held.push_back(std::move(owner));
  }

  void run() {
    Stopwatch stopwatch;
    for (const Concatenation& work : concatenations) stoker::concatenate(work);
    for (const Assignment& work : assignments) stoker::assign(work);
    seconds = stopwatch.lap();
  }
};

// Runs collations in the background, and holds each until it is taken or its thread has stopped.
class Background {
 public:
  explicit Background(int threads) : tasks_(threads) {}

  void submit(nb::pointer_and_handle<Collation> collation) {
    under_way_.push_back(
        {nb::borrow(collation.h), tasks_.submit([work = collation.p] { work->run(); })});
  }

  // Waits without the GIL, and comes up for Ctrl-C. Rethrows what the thread threw.
  void take(nb::handle collation) {
    const auto task = std::ranges::find_if(
        under_way_, [&](const Task& each) { return each.collation.is(collation); });
    STOKER_ASSERT(task != under_way_.end() && !inherited());
    while (!task->is_done()) {
      {
        const nb::gil_scoped_release unlocked;
        task->done.wait_for(std::chrono::milliseconds(100));
      }
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    Task taken = std::move(*task);
    under_way_.erase(task);
    taken.done.get();
  }

  int64_t ready() const { return std::ranges::count_if(under_way_, &Task::is_done); }
  bool inherited() const { return tasks_.inherited(); }

 private:
  struct Task {
    nb::object collation;
    std::future<void> done;

    bool is_done() const {
      return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }
  };

  std::deque<Task> under_way_;
  TaskQueue tasks_;  // Last, so that its threads stop first.
};

nb::ndarray<nb::numpy, int64_t, nb::ndim<1>> array_of(std::vector<int64_t> numbers) {
  auto* const owned = new std::vector<int64_t>(std::move(numbers));
  const nb::capsule owner(
      owned, [](void* held) noexcept { delete static_cast<std::vector<int64_t>*>(held); });
  return {owned->data(), {owned->size()}, owner};
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_collate(nb::module_& m) {
  using namespace nb::literals;

  nb::enum_<Shift>(m, "Shift")
      .value("NONE", Shift::kNone)
      .value("INT32", Shift::kInt32)
      .value("INT64", Shift::kInt64)
      .value("INT32_TO_INT64", Shift::kInt32ToInt64);

  nb::class_<Pieces>(m, "Pieces")
      .def_static("of_tensors", &Pieces::of_tensors, "tensors"_a, "dim"_a.none())
      .def_static("of_slices", &Pieces::of_slices, "whole"_a, "dim"_a, "offsets"_a, "rows"_a)
      .def("set", &Pieces::set, "at"_a, "tensor"_a)
      .def("lengths", [](const Pieces& pieces) { return array_of(pieces.lengths()); })
      .def("joined_shape", &Pieces::joined_shape);

  nb::class_<Collation>(m, "Collation")
      .def(nb::init<>())
      .def("concatenate", &Collation::concatenate, "pieces"_a, "shift"_a, "steps"_a.none())
      .def("assign", &Collation::assign, "lengths"_a)
      .def("aim", &Collation::aim, "outputs"_a, "ledger"_a, "owner"_a)
      .def("run", &Collation::run, nb::call_guard<nb::gil_scoped_release>())
      .def_ro("seconds", &Collation::seconds);

  nb::class_<Background>(m, "Background")
      .def(nb::init<int>(), "threads"_a)
      .def("submit", &Background::submit, "collation"_a)
      .def("take", &Background::take, "collation"_a)
      .def("ready", &Background::ready)
      .def("inherited", &Background::inherited);
}
