#include "stoker/table.h"

#include <future>
#include <tuple>

#include "arrays.h"
#include "core/file_ranges.h"
#include "engine/parts.h"

namespace stoker::bindings {
namespace {

using ByteRows = nb::ndarray<const uint8_t, nb::ndim<2>>;

constexpr size_t kRowsToWaitFor = 10'000;

template <class Out>
Destination destination_of(const Out& out, Encoding encoding, int64_t rows, int64_t width) {
  STOKER_ASSERT(static_cast<int64_t>(out.size()) == rows * row_bytes(encoding, width));
  return {reinterpret_cast<std::byte*>(out.data()), encoding};
}

TableView in_memory(const ByteRows& rows, Encoding encoding, int64_t width) {
  STOKER_ASSERT(static_cast<int64_t>(rows.shape(1)) == row_bytes(encoding, width));
  return {.num_rows = static_cast<int64_t>(rows.shape(0)),
          .width = width,
          .encoding = encoding,
          .stride = rows.stride(0),
          .data = reinterpret_cast<const std::byte*>(rows.data()),
          .in_host_memory = rows.device_type() != nb::device::cuda::value};
}

TableView in_blocks(const Array<const int64_t>& addresses, int shift, int64_t num_rows,
                    Encoding encoding, int64_t width, bool in_host_memory) {
  STOKER_ASSERT(static_cast<int64_t>(addresses.size()) == ceil_div(num_rows, int64_t{1} << shift));
  return {.num_rows = num_rows,
          .width = width,
          .encoding = encoding,
          .stride = row_bytes(encoding, width),
          .blocks = addresses.data(),
          .block_shift = shift,
          .in_host_memory = in_host_memory};
}

TableView in_file(int file, int64_t offset, int64_t num_rows, Encoding encoding, int64_t width) {
  return {.num_rows = num_rows,
          .width = width,
          .encoding = encoding,
          .stride = row_bytes(encoding, width),
          .file = file,
          .file_offset = offset};
}

template <class Position>
TableView with_order(TableView table, const HostArray<const Position>& positions) {
  STOKER_ASSERT(table.file >= 0 && static_cast<int64_t>(positions.size()) == table.num_rows);
  std::get<const Position*&>(std::tie(table.positions32, table.positions64)) = positions.data();
  return table;
}

// Reading many rows from disk can take minutes, so this thread only waits, and comes up for Ctrl-C.
void gather_for_python(const TableView& table, std::span<const int64_t> ids, Destination out,
                       int threads) {
  const nb::gil_scoped_release unlocked;
  if (table.file < 0 || ids.size() < kRowsToWaitFor) return gather(table, ids, out, threads);
  const std::stop_source stop;
  auto done =
      std::async(std::launch::async, [&] { gather(table, ids, out, threads, stop.get_token()); });
  while (done.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() == 0) continue;
    stop.request_stop();
    throw nb::python_error();
  }
  done.get();
}

TableView with_cache(TableView table, const Array<const int64_t>& index,
                     const Array<const uint8_t>& rows) {
  STOKER_ASSERT(static_cast<int64_t>(index.size()) == ceil_div(table.num_rows, 32));
  table.cache_index = reinterpret_cast<const CacheWord*>(index.data());
  table.cache = reinterpret_cast<const std::byte*>(rows.data());
  return table;
}

}  // namespace
}  // namespace stoker::bindings

void stoker::bindings::bind_table(nb::module_& m) {
  using namespace nb::literals;
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();

  nb::enum_<Encoding>(m, "Encoding")
      .value("bytes", Encoding::kBytes)
      .value("float32", Encoding::kFloat32)
      .value("float16", Encoding::kFloat16)
      .value("bfloat16", Encoding::kBFloat16)
      .value("int8", Encoding::kInt8);
  m.def("row_bytes", &row_bytes, "encoding"_a, "width"_a);
  m.def("uses_io_uring", &uses_io_uring);
  m.def("read_totals", [] {
    const auto [reads, bytes] = read_totals();
    return nb::make_tuple(reads, bytes);
  });

  // A view keeps alive the arrays that it was made from; the caller keeps its file or its blocks.
  nb::class_<TableView>(m, "TableView")
      .def_static("in_memory", &in_memory, "rows"_a.noconvert(), "encoding"_a, "width"_a,
                  nb::keep_alive<0, 1>())
      .def_static("in_blocks", &in_blocks, "addresses"_a.noconvert(), "shift"_a, "num_rows"_a,
                  "encoding"_a, "width"_a, "in_host_memory"_a = false, nb::keep_alive<0, 1>())
      .def_static("in_file", &in_file, "file"_a, "offset"_a, "num_rows"_a, "encoding"_a, "width"_a)
      .def("with_order", &with_order<int32_t>, "positions"_a.noconvert(), nb::keep_alive<0, 2>())
      .def("with_order", &with_order<int64_t>, "positions"_a.noconvert(), nb::keep_alive<0, 2>())
      .def("with_cache", &with_cache, "index"_a.noconvert(), "rows"_a.noconvert(),
           nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>())
      .def(
          "gather",
          [](const TableView& table, const HostArray<const int64_t>& ids,
             const HostArray<uint8_t>& out, Encoding encoding, int threads) {
            gather_for_python(table, span_of(ids),
                              destination_of(out, encoding, ids.size(), table.width), threads);
          },
          "ids"_a, "out"_a.noconvert(), "encoding"_a, "threads"_a)
      .def(
          "enqueue_gather",
          [](const TableView& table, const Array<const int64_t>& ids, const Array<uint8_t>& out,
             Encoding encoding, int device, uintptr_t stream) {
            gather(stream_of(device, stream), table, span_of(ids),
                   destination_of(out, encoding, ids.size(), table.width));
          },
          "ids"_a.noconvert(), "out"_a.noconvert(), "encoding"_a, "device"_a, "stream"_a)
      .def(
          "write_rows",
          [](const TableView& table, const HostArray<const int64_t>& ids,
             const HostArray<const uint8_t>& rows) {
            STOKER_ASSERT(rows.size() == ids.size() * table.bytes_per_row());
            write_rows(table, span_of(ids), reinterpret_cast<const std::byte*>(rows.data()));
          },
          "ids"_a, "rows"_a, unlocked);

  m.def(
      "encode_rows",
      [](const HostArray<const float>& values, const HostArray<uint8_t>& out, Encoding encoding,
         int threads) {
        STOKER_ASSERT(values.ndim() == 2);
        const auto width = static_cast<int64_t>(values.shape(1));
        return encode_rows(span_of(values), width,
                           destination_of(out, encoding, values.shape(0), width), threads);
      },
      "values"_a, "out"_a.noconvert(), "encoding"_a, "threads"_a, unlocked);
  m.def(
      "choose_cached_rows",
      [](const HostArray<const uint16_t>& visits, const HostArray<int64_t>& ids,
         const HostArray<int64_t>& index) {
        choose_cached_rows(span_of(visits), span_of(ids),
                           {reinterpret_cast<CacheWord*>(index.data()), index.size()});
      },
      "visits"_a, "ids"_a.noconvert(), "index"_a.noconvert(), unlocked);
}
