#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "core/paging.h"
#include "engine/parts.h"
#include "loader/disk/slices.h"
#include "stoker/disk_lists.h"

void stoker::bindings::bind_lists(nb::module_& m) {
  using namespace nb::literals;
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();

  m.def(
      "is_resident",
      [](const HostArray<const uint8_t>& bytes) {
        return is_resident(std::as_bytes(span_of(bytes)));
      },
      "bytes"_a.noconvert());

  nb::class_<FileArray>(m, "FileArray")
      .def(nb::init<>())
      .def(nb::init<int, int64_t, int64_t>(), "file"_a, "offset"_a, "width"_a)
      .def(
          "read",
          [](const FileArray& array, int64_t first, const HostArray<uint8_t>& out) {
            read_values(array, first, std::as_writable_bytes(span_of(out)));
          },
          "first"_a, "out"_a.noconvert(), unlocked);
  m.def(
      "find_edges",
      [](const CscView& csc, const FileArray& neighbors, const HostArray<const int64_t>& sources,
         const HostArray<const int64_t>& destinations, const HostArray<bool>& found) {
        find_edges(csc, neighbors, span_of(sources), span_of(destinations), span_of(found));
      },
      "csc"_a, "neighbors"_a, "sources"_a, "destinations"_a, "found"_a.noconvert(), unlocked);
  nb::class_<ListFiles>(m, "ListFiles")
      .def(nb::init<FileArray, FileArray, FileArray, FileArray, FileArray>(), "neighbors"_a,
           "edge_ids"_a, "cumulative_weights"_a, "repeats"_a, "times"_a);
  nb::class_<ListCache>(m, "ListCache")
      .def(
          "__init__",
          [](ListCache* self, const CscView& csc, const ListFiles& files,
             const HostArray<const uint16_t>& visits, int64_t bytes) {
            new (self) ListCache(csc, files, span_of(visits), bytes, [] {
              const nb::gil_scoped_acquire locked;
              if (PyErr_CheckSignals() != 0) throw nb::python_error();
            });
          },
          "csc"_a, "files"_a, "visits"_a, "bytes"_a, unlocked)
      .def_prop_ro("num_edges", &ListCache::num_edges)
      .def_prop_ro("nbytes", &ListCache::bytes);
  nb::class_<DiskLists>(m, "DiskLists")
      .def(
          "__init__",
          [](DiskLists* self, const ListFiles& files, const ListCache* cache,
             const nb::object& /*owner*/) {
            new (self) DiskLists{files, cache};
          },
          "files"_a, "cache"_a.none(), "owner"_a, nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>());
  m.def(
      "read_from_disk",
      [](SamplingPlan& plan, std::vector<DiskLists> lists) {
        plan.source = [lists = std::move(lists)](const SamplingPlan& own) {
          return disk_source(own, lists);
        };
      },
      "plan"_a, "lists"_a, nb::keep_alive<1, 2>());
}
