#include "kernels/cpu/copy_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/prefetch.h"
#include "kernels/common/rows.h"
#include "kernels/cpu/simd.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace stoker {
namespace {

constexpr int64_t kLine = 64;
constexpr int64_t kLinesAhead = 256;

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
      for (int64_t at = 0; at < bytes; at += kLine) prefetch_to_l2(next + at);
      if (bytes > 8) prefetch_to_l2(next + bytes - 1);
    }
    if (i >= 0 && rows[i] != nullptr) copy(rows[i], out + i * out_bytes);
  }
}

template <int64_t kBytes>
void copy_fixed(Rows rows, std::byte* out) {
  each_row(rows, kBytes, out, kBytes,
           [](const std::byte* row, std::byte* to) { std::memcpy(to, row, kBytes); });
}

#ifdef __x86_64__
// Writes with streaming stores, which unlike ordinary ones do not first read their line from
// memory. They come in bursts, because between loads that miss the cache they are a third slower.
// Addresses and sizes are multiples of 16.
class StreamWriter {
 public:
  static constexpr int64_t kBurst = 16 << 10;

  void write(const std::byte* row, int64_t bytes, std::byte* to) {
    if (to != first_ + held_ || held_ + bytes > limit_) {
      flush();
      first_ = to;
    }
    std::memcpy(burst_.data() + held_, row, bytes);
    held_ += bytes;
  }

  void finish() {
    flush();
    _mm_sfence();
  }

 private:
  void flush() {
    const auto* const from = reinterpret_cast<const __m128i*>(burst_.data());
    auto* const to = reinterpret_cast<__m128i*>(first_);
    const int64_t count = std::exchange(held_, 0) / 16;
    int64_t i = 0;
    const auto piece = [&] { _mm_stream_si128(to + i, _mm_load_si128(from + i)); };
    if (wide_) {
      for (; i < count && reinterpret_cast<uintptr_t>(to + i) % kLine != 0; ++i) piece();
      i += stream_lines(from + i, to + i, count - i);
    }
    for (; i < count; ++i) piece();
  }

  // Returns how many of the pieces made whole lines.
  [[gnu::target("avx512f")]] static int64_t stream_lines(const __m128i* from, __m128i* to,
                                                         int64_t count) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
      _mm512_stream_si512(reinterpret_cast<__m512i*>(to + i), _mm512_loadu_si512(from + i));
    return i;
  }

  alignas(kLine) std::array<std::byte, kBurst> burst_;
  std::byte* first_ = nullptr;  // Where the burst goes.
  int64_t held_ = 0;
  const bool wide_ = simd_width() == SimdWidth::kAvx512;
  const int64_t limit_ = wide_ ? kBurst / 4 : kBurst;
};
#endif

void copy_bytes(Rows rows, int64_t bytes, std::byte* out, [[maybe_unused]] bool past_cache) {
  if (bytes == 1) return copy_fixed<1>(rows, out);
  if (bytes == 4) return copy_fixed<4>(rows, out);
  if (bytes == 8) return copy_fixed<8>(rows, out);
#ifdef __x86_64__
  if (past_cache && bytes % 16 == 0 && bytes <= StreamWriter::kBurst &&
      reinterpret_cast<uintptr_t>(out) % 16 == 0) {
    StreamWriter writer;
    each_row(rows, bytes, out, bytes,
             [&](const std::byte* row, std::byte* to) { writer.write(row, bytes, to); });
    return writer.finish();
  }
#endif
  each_row(rows, bytes, out, bytes,
           [bytes](const std::byte* row, std::byte* to) { std::memcpy(to, row, bytes); });
}

template <class Stored, class Out, class Vector>
void convert(Rows rows, const TableView& table, std::byte* out) {
  const int64_t width = table.width;
  each_row(rows, table.bytes_per_row(), out, width * static_cast<int64_t>(sizeof(Out)),
           [width](const std::byte* bytes, std::byte* to) {
             const StoredRow<Stored> row(bytes);
             Out* const values = reinterpret_cast<Out*>(to);
             if constexpr (std::is_same_v<Stored, int8_t>) {
#pragma omp simd
               for (int64_t i = 0; i < width; ++i) values[i] = Out(row.widen(row.values[i]));
             } else {
               for_columns<Vector>(width, [&]<class Part>(std::type_identity<Part>, int64_t at) {
                 Part::load(row.values + at).store(values + at);
               });
             }
           });
}

}  // namespace

void copy_rows(const TableView& table, Rows rows, Destination out, bool past_cache) {
  if (out.encoding == table.encoding) {
    return copy_bytes(rows, table.bytes_per_row(), out.data, past_cache);
  }
  with_conversion(table.encoding, out.encoding, [&]<class Stored, class Out>(Stored, Out) {
    simd::widest([&]<class Vector>(std::type_identity<Vector>) {
      convert<Stored, Out, Vector>(rows, table, out.data);
    });
  });
}

}  // namespace stoker
