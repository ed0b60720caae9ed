#include "collate/collate.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/prefetch.h"

namespace stoker {
namespace {

// A shuffled batch's pieces are a few lines each, too short for the hardware to see them coming.
constexpr size_t kPiecesAhead = 4;
constexpr int64_t kLine = 64;
constexpr int64_t kMostPrefetched = 32 * kLine;

// The one stride that walks these dimensions in order, if any does; `usual` if there is no step.
std::optional<int64_t> common_stride(std::span<const int64_t> shape,
                                     std::span<const int64_t> strides, int64_t usual) {
  std::optional<int64_t> stride;
  int64_t walked = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) continue;
    if (!stride) stride = strides[dim];
    if (strides[dim] != *stride * walked) return {};
    walked *= shape[dim];
  }
  return stride.value_or(usual);
}

template <class From, class To>
void copy_shifted(const std::byte* from, int64_t bytes, int64_t shift, std::byte* to) {
  const auto* const ids = reinterpret_cast<const From*>(from);
  auto* const shifted = reinterpret_cast<To*>(to);
  const int64_t count = bytes / static_cast<int64_t>(sizeof(From));
  // Unsigned, so that an overflow wraps as torch's does.
  for (int64_t i = 0; i < count; ++i) {
    shifted[i] = static_cast<To>(static_cast<uint64_t>(ids[i]) + static_cast<uint64_t>(shift));
  }
}

void copy_plain(const std::byte* from, int64_t bytes, int64_t /*shift*/, std::byte* to) {
  std::memcpy(to, from, bytes);
}

template <auto Copy>
void join(const Concatenation& work, int64_t written_unit) {
  const int64_t unit = work.unit_bytes;
  const size_t count = work.pieces.size();
  std::byte* to = work.joined;
  for (int64_t run = 0; run < work.runs; ++run) {
    const int64_t* const shifts = work.shifts + (work.width == 1 ? 0 : run);
    for (size_t at = 0; at < count; ++at) {
      if (at + kPiecesAhead < count && work.pieces[at + kPiecesAhead].length > 0) {
        const Piece& coming = work.pieces[at + kPiecesAhead];
        const int64_t bytes = std::min((coming.length - 1) * coming.unit_stride + unit,  //
                                       kMostPrefetched);
        const std::byte* const first = coming.data + run * coming.run_stride;
        for (int64_t byte = 0; byte < bytes; byte += kLine) prefetch_to_l2(first + byte);
      }
      const Piece& piece = work.pieces[at];
      if (piece.length == 0) continue;
      const std::byte* const from = piece.data + run * piece.run_stride;
      const int64_t shift = shifts[at * work.width];
      if (piece.unit_stride == unit) {
        Copy(from, piece.length * unit, shift, to);
      } else {
        for (int64_t i = 0; i < piece.length; ++i) {
          Copy(from + i * piece.unit_stride, unit, shift, to + i * written_unit);
        }
      }
      to += piece.length * written_unit;
    }
  }
}

}  // namespace

std::optional<Piece> piece_of(const void* data, std::span<const int64_t> shape,
                              std::span<const int64_t> strides, std::optional<size_t> dim,
                              int64_t element_bytes) {
  Piece piece{static_cast<const std::byte*>(data), dim ? shape[*dim] : 1};
  if (std::ranges::find(shape, 0) != shape.end()) return piece;
  if (data == nullptr) return {};
  const size_t before = dim.value_or(0);
  const size_t after = dim ? *dim + 1 : 0;
  const auto run_stride = common_stride(shape.first(before), strides.first(before), 0);
  if (!run_stride || common_stride(shape.subspan(after), strides.subspan(after), 1) != 1) return {};
  piece.run_stride = *run_stride * element_bytes;
  piece.unit_stride = dim ? strides[*dim] * element_bytes : 0;
  return piece;
}

std::optional<Piece> part_of(const Piece& whole, int64_t begin, int64_t end) {
  if (begin < 0 || begin > end || end > whole.length) return {};
  return Piece{whole.data + begin * whole.unit_stride, end - begin, whole.run_stride,
               whole.unit_stride};
}

void concatenate(const Concatenation& work) {
  const int64_t count = std::ssize(work.pieces);
  work.offsets[0] = 0;
  for (int64_t at = 0; at < count; ++at) {
    work.offsets[at + 1] = work.offsets[at] + work.pieces[at].length;
  }
  std::fill_n(work.shifts, count * work.width, 0);
  for (int64_t at = work.width; at < std::ssize(work.steps); ++at) {
    work.shifts[at] = work.shifts[at - work.width] + work.steps[at - work.width];
  }
  if (work.unit_bytes == 0) return;
  switch (work.shift) {
    case Shift::kNone:
      return join<copy_plain>(work, work.unit_bytes);
    case Shift::kInt32:
      return join<copy_shifted<int32_t, int32_t>>(work, work.unit_bytes);
    case Shift::kInt64:
      return join<copy_shifted<int64_t, int64_t>>(work, work.unit_bytes);
    case Shift::kInt32ToInt64:
      return join<copy_shifted<int32_t, int64_t>>(work, 2 * work.unit_bytes);
  }
}

void assign(const Assignment& work) {
  work.offsets[0] = 0;
  std::partial_sum(work.lengths.begin(), work.lengths.end(), work.offsets + 1);
  for (int64_t graph = 0; graph < std::ssize(work.lengths); ++graph) {
    std::fill_n(work.owners + work.offsets[graph], work.lengths[graph], graph);
  }
}

}  // namespace stoker
