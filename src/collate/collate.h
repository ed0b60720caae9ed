// Joins the arrays of many small graphs into those of one batch. The arrays are read where their
// owners keep them, and the caller owns the outputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace stoker {

// One graph's array, seen as [runs, length, unit bytes] and joined along the length.
struct Piece {
  const std::byte* data = nullptr;
  int64_t length = 0;
  int64_t run_stride = 0;  // Bytes, as is the next.
  int64_t unit_stride = 0;
};

// Nothing if the values after `dim`, or those before it, cannot be walked with one stride. Strides
// count elements. Without a `dim` the whole array is one unit, so that pieces are stacked.
std::optional<Piece> piece_of(const void* data, std::span<const int64_t> shape,
                              std::span<const int64_t> strides, std::optional<size_t> dim,
                              int64_t element_bytes);

// The units from `begin` to `end`. Nothing if `whole` lacks some of them.
std::optional<Piece> part_of(const Piece& whole, int64_t begin, int64_t end);

// How the ids in a piece are shifted past those of the graphs before it.
enum class Shift : uint8_t { kNone, kInt32, kInt64, kInt32ToInt64 };

struct Concatenation {
  std::vector<Piece> pieces;
  int64_t runs = 1;
  int64_t unit_bytes = 0;
  Shift shift = Shift::kNone;
  // What each piece adds to the shift of those after it: `width` numbers a piece, which is 1, or
  // `runs` if each run has its own. Empty for `kNone`.
  std::vector<int64_t> steps;
  int64_t width = 1;

  std::byte* joined = nullptr;
  int64_t* offsets = nullptr;  // Where each piece begins, and the last one ends.
  int64_t* shifts = nullptr;   // `width` for each piece.
};

// Says which graph each of a batch's nodes, or other units, belongs to.
struct Assignment {
  std::vector<int64_t> lengths;

  int64_t* owners = nullptr;
  int64_t* offsets = nullptr;
};

// Any number of threads may call these at once, for different outputs.
void concatenate(const Concatenation& work);
void assign(const Assignment& work);

}  // namespace stoker
