// Finding and decoding one row of a table, on the host or the device.
#pragma once

#include <bit>

#include "core/dtype.h"
#include "stoker/error.h"
#include "stoker/table.h"

namespace stoker {

STOKER_HOST_DEVICE inline int count_ones(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return std::popcount(bits);
#endif
}

// The row in the fastest memory that holds it; null if only a file does.
STOKER_HOST_DEVICE inline const std::byte* locate(const TableView& table, int64_t id) {
  if (table.cache_index != nullptr) {
    const CacheWord word = table.cache_index[id >> 5];
    const uint32_t bit = 1U << (id & 31);
    if ((word.cached & bit) != 0) {
      const int64_t slot = int64_t{word.before} + count_ones(word.cached & (bit - 1));
      return table.cache + slot * table.bytes_per_row();
    }
  }
  if (table.blocks != nullptr) {
    const int64_t within = id & ((int64_t{1} << table.block_shift) - 1);
    return reinterpret_cast<const std::byte*>(table.blocks[id >> table.block_shift] +
                                              within * table.stride);
  }
  return table.file < 0 ? table.data + id * table.stride : nullptr;
}

// A stored row of numbers.
template <class Stored>
struct StoredRow {
  STOKER_HOST_DEVICE explicit StoredRow(const std::byte* row)
      : values(reinterpret_cast<const Stored*>(row)) {}
  STOKER_HOST_DEVICE float widen(Stored value) const { return static_cast<float>(value); }

  const Stored* values;
};

template <>
struct StoredRow<int8_t> {
  STOKER_HOST_DEVICE explicit StoredRow(const std::byte* row)
      : values(reinterpret_cast<const int8_t*>(row + 4)),
        scale(*reinterpret_cast<const float*>(row)) {}
  STOKER_HOST_DEVICE float widen(int8_t value) const { return static_cast<float>(value) * scale; }

  const int8_t* values;
  float scale;
};

// Calls `body` with a value of the floating-point type that `encoding` names.
template <class Body>
void with_float_type(Encoding encoding, const Body& body) {
  if (encoding == Encoding::kFloat32) return body(float{});
  if (encoding == Encoding::kFloat16) return body(Float16{});
  if (encoding == Encoding::kBFloat16) return body(BFloat16{});
  throw InputError("rows convert only from numbers, and only to float32, float16 or bfloat16");
}

// Calls `body` with values of the stored type and the gathered one.
template <class Body>
void with_conversion(Encoding stored, Encoding gathered, const Body& body) {
  with_float_type(gathered, [&](auto out) {
    if (stored == Encoding::kInt8) return body(int8_t{}, out);
    with_float_type(stored, [&](auto in) { body(in, out); });
  });
}

}  // namespace stoker
