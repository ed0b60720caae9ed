// Rows addressed by id, in memory or in a file, with an optional cache of hot rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stop_token>

#include "stoker/portable.h"
#include "stoker/stream.h"

namespace stoker {

enum class Encoding : uint8_t {
  kBytes,  // Copied as they are.
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt8,  // A float32 scale, then the values over that scale, padded to a multiple of four bytes.
};

// The size of a row of `width` values.
STOKER_HOST_DEVICE constexpr int64_t row_bytes(Encoding encoding, int64_t width) {
  if (encoding == Encoding::kInt8) return 4 + round_up(width, 4);
  return width * (encoding == Encoding::kBytes ? 1 : encoding == Encoding::kFloat32 ? 4 : 2);
}

// Says which of 32 consecutive rows are cached. The cache holds its rows in the order of their ids,
// so this takes a quarter of a byte per row of the table.
struct alignas(8) CacheWord {
  uint32_t cached;  // A bit per row.
  uint32_t before;  // Cached rows with lower ids.
};

// A trivially copyable view, which owns nothing. Any number of threads may gather from it at once.
struct TableView {
  int64_t num_rows = 0;
  int64_t width = 0;
  Encoding encoding = Encoding::kBytes;

  // Rows are `stride` bytes apart: at `data`, or if there is a `file`, from `file_offset` in it.
  int64_t stride = 0;
  const std::byte* data = nullptr;
  int file = -1;
  int64_t file_offset = 0;

  // In place of `data`: the address of each block of 2^block_shift rows, aligned as its rows are.
  const int64_t* blocks = nullptr;
  int block_shift = 0;

  const CacheWord* cache_index = nullptr;
  const std::byte* cache = nullptr;  // Packed rows.

  // Whether a GPU reads the uncached rows over the bus. Its gather then takes few of its threads.
  bool in_host_memory = false;

  // If the file has the rows in an order of its own: one of these, with each row's position there.
  const int32_t* positions32 = nullptr;
  const int64_t* positions64 = nullptr;

  STOKER_HOST_DEVICE int64_t bytes_per_row() const { return row_bytes(encoding, width); }
};

// Where gathered rows go, packed. The encoding is the table's own, or, from any table of numbers,
// one of the three floating-point ones.
struct Destination {
  std::byte* data;
  Encoding encoding;
};

// Throws `InputError` for an id out of range or a file that has been cut short, and
// `std::system_error` for a failed read. A stop request abandons reading from a file.
void gather(const TableView& table, std::span<const int64_t> ids, Destination out, int threads = 1,
            const std::stop_token& stop = {});

// Enqueues the same on a GPU, which must be able to read all of the table. It does not wait, so it
// cannot report an id out of range: such a row is left unwritten.
void gather(const Stream& stream, const TableView& table, std::span<const int64_t> ids,
            Destination out);

// Encodes rows of floats. Returns the index of the first value that does not fit, or -1 if all do.
int64_t encode_rows(std::span<const float> values, int64_t width, Destination out, int threads = 1);

// Overwrites rows of a table in a file, which has no order of its own, with packed, encoded ones.
void write_rows(const TableView& table, std::span<const int64_t> ids, const std::byte* rows);

// Fills `ids` with the most visited rows, in ascending order, and `index` (a word per 32 rows) to
// match.
void choose_cached_rows(std::span<const uint16_t> visits, std::span<int64_t> ids,
                        std::span<CacheWord> index);

}  // namespace stoker
