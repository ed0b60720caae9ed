#include <malloc.h>
#include <nanobind/stl/pair.h>

#include "arrays.h"
#include "core/text_scan.h"
#include "graph/edge_sorter.h"

NB_MODULE(importing, m) {
  using namespace stoker;
  using namespace stoker::bindings;
  using namespace nb::literals;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  translate_errors();

  m.def(
      "count_lines",
      [](const nb::bytes& text) {
        const std::string_view view(text.c_str(), text.size());
        const nb::gil_scoped_release unlocked;
        const LineCounts counts = count_lines(view);
        return std::pair(counts.all, counts.filled);
      },
      "text"_a);
  m.def(
      "only_integers",
      [](const nb::bytes& text, char delimiter) {
        const std::string_view view(text.c_str(), text.size());
        const nb::gil_scoped_release unlocked;
        return only_integers(view, delimiter);
      },
      "text"_a, "delimiter"_a);
  m.def("keep_freed_memory", [] {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
  });

  nb::class_<EdgeSorter>(m, "EdgeSorter")
      .def(
          "__init__",
          [](EdgeSorter* self, int64_t values_per_edge, bool distinct, int64_t memory_bytes,
             int scratch_file) {
            new (self) EdgeSorter({values_per_edge, distinct, memory_bytes, scratch_file});
          },
          "values_per_edge"_a, "distinct"_a, "memory_bytes"_a, "scratch_file"_a)
      .def(
          "add",
          [](EdgeSorter& sorter, const HostArray<const int64_t>& sources,
             const HostArray<const int64_t>& targets, const HostArray<const float>& values) {
            sorter.add(span_of(sources), span_of(targets), span_of(values));
          },
          "sources"_a, "targets"_a, "values"_a, Unlocked())
      .def(
          "read",
          [](EdgeSorter& sorter, int64_t num_targets, const HostArray<int64_t>& offsets,
             const HostArray<int32_t>& neighbors, const HostArray<float>& values) {
            const auto filled =
                sorter.read(num_targets, span_of(offsets), span_of(neighbors), span_of(values));
            return std::pair(filled.offsets, filled.edges);
          },
          "num_targets"_a, "offsets"_a.noconvert(), "neighbors"_a.noconvert(),
          "values"_a.noconvert(), Unlocked());
}
