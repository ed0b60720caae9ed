#include "kernels/cpu/copy_rows.h"

#include <algorithm>
#include <cstring>

#include "kernels/common/rows.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace stoker {
namespace {

constexpr int64_t kLine = 64;
constexpr int64_t kLinesAhead = 96;

using Rows = std::span<const std::byte* const>;

// Calls `copy(row, destination)` for each row, while the next ones are on their way from memory.
template <class Copy>
[[gnu::always_inline]] inline void each_row(Rows rows, int64_t bytes, std::byte* out,
                                            int64_t out_bytes, Copy copy) {
  const int64_t count = std::ssize(rows);
  const int64_t ahead = std::max<int64_t>(2, kLinesAhead / ceil_div(bytes, kLine));
  for (int64_t i = -ahead; i < count; ++i) {
    if (i + ahead < count && rows[i + ahead] != nullptr) {
      const std::byte* const next = rows[i + ahead];
      for (int64_t at = 0; at < bytes; at += kLine) __builtin_prefetch(next + at);
      if (bytes > 8) __builtin_prefetch(next + bytes - 1);
    }
    if (i >= 0 && rows[i] != nullptr) copy(rows[i], out + i * out_bytes);
  }
}

template <int64_t kBytes>
void copy_fixed(Rows rows, std::byte* out) {
  each_row(rows, kBytes, out, kBytes,
           [](const std::byte* row, std::byte* to) { std::memcpy(to, row, kBytes); });
}

void copy_bytes(Rows rows, int64_t bytes, std::byte* out, [[maybe_unused]] bool past_cache) {
  if (bytes == 1) return copy_fixed<1>(rows, out);
  if (bytes == 4) return copy_fixed<4>(rows, out);
  if (bytes == 8) return copy_fixed<8>(rows, out);
#ifdef __x86_64__
  // An ordinary store first reads its line from memory, which a streaming one does not.
  if (past_cache && bytes % 16 == 0 && reinterpret_cast<uintptr_t>(out) % 16 == 0) {
    each_row(rows, bytes, out, bytes, [bytes](const std::byte* row, std::byte* to) {
      for (int64_t at = 0; at < bytes; at += 16) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + at)));
      }
    });
    return _mm_sfence();
  }
#endif
  each_row(rows, bytes, out, bytes,
           [bytes](const std::byte* row, std::byte* to) { std::memcpy(to, row, bytes); });
}

template <class Stored, class Out>
[[gnu::always_inline]] inline void convert(Rows rows, const TableView& table, std::byte* out) {
  const int64_t width = table.width;
  each_row(rows, table.bytes_per_row(), out, width * static_cast<int64_t>(sizeof(Out)),
           [width](const std::byte* bytes, std::byte* to) {
             const StoredRow<Stored> row(bytes);
             Out* const values = reinterpret_cast<Out*>(to);
#pragma omp simd
             for (int64_t i = 0; i < width; ++i) values[i] = Out(row.widen(row.values[i]));
           });
}

#ifdef __x86_64__
template <class Stored, class Out>
[[gnu::target("avx2"), gnu::flatten]] void convert_avx2(Rows rows, const TableView& table,
                                                        std::byte* out) {
  convert<Stored, Out>(rows, table, out);
}
#endif

}  // namespace

void copy_rows(const TableView& table, Rows rows, Destination out, bool past_cache) {
  if (out.encoding == table.encoding) {
    return copy_bytes(rows, table.bytes_per_row(), out.data, past_cache);
  }
  with_conversion(table.encoding, out.encoding, [&]<class Stored, class Out>(Stored, Out) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return convert_avx2<Stored, Out>(rows, table, out.data);
#endif
    convert<Stored, Out>(rows, table, out.data);
  });
}

}  // namespace stoker
