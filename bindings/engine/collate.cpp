#include "collate/collate.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <list>
#include <numeric>

#include "arrays.h"
#include "core/prefetch.h"
#include "core/stopwatch.h"
#include "core/task_queue.h"
#include "engine/exported.h"
#include "engine/parts.h"

namespace stoker::bindings {
namespace {

using Numbers = HostArray<const int64_t>;

// The graphs of a shuffled batch lie all over the heap, a dozen pointers deep. So each level is
// asked for in a loop of its own, for a block of graphs, whose misses then overlap.
constexpr size_t kBlock = 128;

std::span<PyObject* const> items_of(const nb::list& list) {
  return {PySequence_Fast_ITEMS(list.ptr()), list.size()};
}

std::span<PyObject* const> block_at(std::span<PyObject* const> items, size_t first) {
  return items.subspan(first, std::min(kBlock, items.size() - first));
}

void prefetch_entries(std::span<PyObject* const> dicts) {
  for (PyObject* const each : dicts) {
    if (!PyDict_CheckExact(each)) continue;
    const auto* const dict = reinterpret_cast<const PyDictObject*>(each);
    prefetch_bytes(dict->ma_keys, 192);
    if (dict->ma_values != nullptr) __builtin_prefetch(dict->ma_values);
  }
}

nb::list list_of(std::span<PyObject* const> items) {
  auto list = nb::steal<nb::list>(PyList_New(std::ssize(items)));
  if (!list.is_valid()) throw nb::python_error();
  for (Py_ssize_t at = 0; PyObject* const item : items) {
    PyList_SET_ITEM(list.ptr(), at++, Py_NewRef(item));
  }
  return list;
}

// `vars(object)[name]` for each object.
nb::list fields_of(const nb::list& objects, const nb::str& name) {
  std::vector<PyObject*> found;  // Their owners keep them alive.
  found.reserve(objects.size());
  for (const nb::handle object : objects) {
    const nb::object dict = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
    if (!dict.is_valid()) throw nb::python_error();
    found.push_back(dict.ptr());
  }
  for (size_t at = 0; at < found.size(); ++at) {
    if (at % kBlock == 0) prefetch_entries(block_at(found, at));
    found[at] = PyDict_GetItem(found[at], name.ptr());
    if (found[at] == nullptr) throw nb::key_error(name.c_str());
    prefetch_bytes(reinterpret_cast<const char*>(found[at]) - 32, 128);  // With its dict's address.
  }
  return list_of(found);
}

// By key, every mapping's value. Nothing unless they have the same keys in the same order.
std::optional<nb::dict> columns_of(const nb::list& mappings) {
  const std::span<PyObject* const> rows = items_of(mappings);
  const nb::list names = nb::cast<nb::dict>(mappings[0]).keys();
  const std::span<PyObject* const> keys = items_of(names);
  std::vector<PyObject*> cells(keys.size() * rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    if (row % kBlock == 0) prefetch_entries(block_at(rows, row));
    if (!PyDict_CheckExact(rows[row]) || PyDict_GET_SIZE(rows[row]) != std::ssize(keys)) return {};
    Py_ssize_t place = 0;
    for (size_t column = 0; column < keys.size(); ++column) {
      PyObject* key = nullptr;
      PyObject*& cell = cells[column * rows.size() + row];
      PyDict_Next(rows[row], &place, &key, &cell);
      __builtin_prefetch(cell);
      if (key == keys[column]) continue;
      const bool are_text = PyUnicode_Check(key) && PyUnicode_Check(keys[column]);
      if (!are_text || PyUnicode_Compare(key, keys[column]) != 0) return {};
    }
  }
  std::vector<nb::list> columns;
  for (size_t column = 0; column < keys.size(); ++column) {
    columns.push_back(list_of(std::span(cells).subspan(column * rows.size(), rows.size())));
  }
  nb::dict by_key;
  for (size_t column = 0; column < keys.size(); ++column)
    by_key[nb::handle(keys[column])] = columns[column];
  return by_key;
}

// One attribute of a batch's graphs. Holds the tensors that it points into.
class Pieces {
 public:
  static std::optional<Pieces> of_tensors(const nb::list& tensors, std::optional<size_t> dim) {
    std::optional<Pieces> pieces = like(tensors[0], dim, tensors.size());
    const std::span<PyObject* const> items = items_of(tensors);
    for (size_t at = 0; at < items.size(); ++at) {
      if (at % kBlock == 0) Exported::prefetch(block_at(items, at));
      if (!pieces || !pieces->set(at, items[at])) return {};
      prefetch_to_l2(pieces->pieces_[at].data);
    }
    return pieces;
  }

  static std::optional<Pieces> of_slices(nb::handle whole, size_t dim, nb::handle offsets,
                                         const Numbers& rows) {
    std::optional<Pieces> pieces = like(whole, dim, rows.size());
    const std::optional<Piece> all = pieces ? pieces->hold(whole) : std::nullopt;
    const std::optional<Exported> ends = Exported::of(offsets);
    if (!pieces || !all || !ends) return {};
    if (ends->dtype() != nb::dtype<int64_t>() || ends->shape().size() != 1) return {};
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
    pieces.dtype_ = example->dtype();
    pieces.shape_.assign(example->shape().begin(), example->shape().end());
    pieces.dim_ = dim;
    pieces.pieces_.resize(count);
    pieces.held_.reserve(count);
    return pieces;
  }

  bool fits(const Exported& tensor) const {
    const std::span<const int64_t> shape = tensor.shape();
    if (tensor.dtype() != dtype_ || shape.size() != shape_.size()) return false;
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
    int64_t total = 0;
    for (const int64_t count : counts) {
      if (count > INT64_MAX / 8 - total)
        throw InputError("the graphs' num_nodes add up to more than memory can hold");
      total += count;
    }
    assignments.push_back({{counts.begin(), counts.end()}});
    return total;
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

  std::list<Task> under_way_;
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

  m.def("fields_of", &fields_of, "objects"_a, "name"_a);
  m.def("columns_of", &columns_of, "mappings"_a);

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
