#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "core/prefetch.h"
#include "core/threads.h"
#include "kernels/common/rows.h"
#include "kernels/cpu/copy_rows.h"
#include "stoker/table.h"
#include "table/file_rows.h"

namespace stoker {
namespace {

constexpr int64_t kRowsPerTile = 2048;
constexpr int64_t kWordsAhead = 256;
constexpr int64_t kBytesPerThread = 1 << 20;  // Less is not worth starting one.

// Whether a row is one word of a plain array, as times, labels and weights are. Listing such rows'
// addresses would cost more than copying them.
template <class Word>
bool has_words(const TableView& table, Destination out) {
  return table.bytes_per_row() == sizeof(Word) && out.encoding == table.encoding &&
         table.file < 0 && table.blocks == nullptr && table.cache_index == nullptr;
}

template <class Word>
void copy_words(const TableView& table, std::span<const int64_t> ids, int64_t begin, int64_t end,
                std::byte* out) {
  const auto [data, stride, num_rows] = std::tuple(table.data, table.stride, table.num_rows);
  for (int64_t i = begin - kWordsAhead; i < end; ++i) {
    if (const int64_t next = i + kWordsAhead; next < end) {
      if (!in_range(ids[next], num_rows)) refuse_id(table, ids, next);
      prefetch_to_l2(data + ids[next] * stride);
    }
    if (i >= begin) std::memcpy(out + i * sizeof(Word), data + ids[i] * stride, sizeof(Word));
  }
}

}  // namespace

void gather(const TableView& table, std::span<const int64_t> ids, Destination out, int threads,
            const std::stop_token& stop) {
  const int64_t out_bytes = row_bytes(out.encoding, table.width);
  const int64_t count = std::ssize(ids);
  const int64_t total = count * out_bytes;
  const auto copiers = static_cast<int>(std::min<int64_t>(threads, 1 + total / kBytesPerThread));
  parallel_ranges(count, kRowsPerTile, copiers, [&](int64_t begin, int64_t end) {
    if (has_words<int64_t>(table, out))
      return copy_words<int64_t>(table, ids, begin, end, out.data);
    if (has_words<int32_t>(table, out))
      return copy_words<int32_t>(table, ids, begin, end, out.data);
    const TableView local = table;  // A copy cannot alias `rows`, so it stays in registers.
    std::array<const std::byte*, kRowsPerTile> rows;
    for (int64_t i = begin; i < end; ++i) {
      if (!in_range(ids[i], local.num_rows)) refuse_id(table, ids, i);
      rows[i - begin] = locate(local, ids[i]);
    }
    if (out_bytes == 0) return;
    copy_rows(table, std::span(rows).first(end - begin),
              {out.data + begin * out_bytes, out.encoding}, total > kCacheBytes);
  });
  if (table.file >= 0 && total > 0) gather_from_file(table, ids, out, threads, stop);
}

}  // namespace stoker
