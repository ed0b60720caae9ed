#include <malloc.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "arrays.h"
#include "core/text_cells.h"
#include "core/text_rows.h"
#include "core/text_scan.h"
#include "engine/parts.h"
#include "graph/edge_sorter.h"

void stoker::bindings::bind_importing(nb::module_& m) {
  using namespace nb::literals;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;

  m.def(
      "count_lines",
      [](const nb::bytes& text) {
        const std::string_view view(text.c_str(), text.size());
        const nb::gil_scoped_release unlocked;
        return count_lines(view);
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

  m.def(
      "has_width",
      [](const nb::bytes& text, char delimiter, int64_t width) {
        const std::string_view view(text.c_str(), text.size());
        const nb::gil_scoped_release unlocked;
        return has_width(view, delimiter, width);
      },
      "text"_a, "delimiter"_a, "width"_a);

  nb::class_<Dialect>(m, "Dialect")
      .def(nb::init<char, std::optional<char>, std::vector<std::string>, int64_t, int64_t>(),
           "delimiter"_a, "quote"_a.none(), "markers"_a, "most_values"_a, "most_quoted_bytes"_a)
      .def_ro("delimiter", &Dialect::delimiter)
      .def(
          "first_rows",
          [](const Dialect& dialect, const nb::bytes& text, size_t fewest, size_t most,
             size_t enough_bytes) {
            return first_rows({text.c_str(), text.size()}, dialect, fewest, most, enough_bytes);
          },
          "text"_a, "fewest"_a, "most"_a, "enough_bytes"_a)
      .def(
          "whole_rows",
          [](const Dialect& dialect, const nb::bytes& text) {
            const std::string_view view(text.c_str(), text.size());
            const nb::gil_scoped_release unlocked;
            return whole_rows(view, dialect);
          },
          "text"_a);
  nb::class_<TextRow>(m, "TextRow")
      .def_ro("line", &TextRow::line)
      .def_ro("is_misquoted", &TextRow::is_misquoted)
      .def_ro("values", &TextRow::values);
  nb::class_<BrokenRows>(m, "BrokenRows")
      .def_ro("count", &BrokenRows::count)
      .def_ro("first_line", &BrokenRows::first_line)
      .def_ro("first_text", &BrokenRows::first_text);
  nb::class_<LeftOut>(m, "LeftOut")
      .def_ro("comments", &LeftOut::comments)
      .def_ro("headers", &LeftOut::headers)
      .def_ro("extra_lines", &LeftOut::extra_lines)
      .def_ro("ragged", &LeftOut::ragged)
      .def_ro("misquoted", &LeftOut::misquoted);
  nb::class_<TextCells>(m, "TextCells")
      .def(
          "__init__",
          [](TextCells* self, const nb::bytes& text, const Dialect& dialect, int64_t width,
             const std::vector<std::string>& header, bool keeps_empty_values) {
            const std::string_view view(text.c_str(), text.size());
            const nb::gil_scoped_release unlocked;
            new (self) TextCells(view, dialect, {width, header, keeps_empty_values});
          },
          "text"_a, "dialect"_a, "width"_a, "header"_a, "keeps_empty_values"_a)
      .def_prop_ro("num_rows", &TextCells::num_rows)
      .def_prop_ro("left_out", &TextCells::left_out)
      .def("holds_integers", &TextCells::holds_integers, "column"_a, Unlocked())
      .def("line", &TextCells::line, "row"_a)
      .def("value", &TextCells::value, "row"_a, "column"_a)
      .def(
          "csv",
          [](const TextCells& cells, const std::vector<int64_t>& columns, char separator) {
            std::string text;
            {
              const nb::gil_scoped_release unlocked;
              text = cells.csv(columns, separator);
            }
            return nb::bytes(text.data(), text.size());
          },
          "columns"_a, "separator"_a);

  m.def("keep_freed_memory", [] {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
  });
  // conda's Python is built for a glibc too old to have `os.memfd_create`.
  m.def("open_memory_file", [] {
    const int file = memfd_create("stoker-block", MFD_CLOEXEC);
    if (file < 0) throw std::system_error(errno, std::generic_category(), "opening a memory file");
    return file;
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
