// A thread moves one piece of one row, as wide as alignment allows, so a warp reads and writes
// consecutive bytes. That matters most over PCIe, where each request is paid for separately.
#include "kernels/common/rows.h"
#include "kernels/cuda/steps.cuh"
#include "stoker/table.h"

namespace stoker {
namespace {

template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T values[kCount];
};

struct Pieces {
  TableView table;
  const int64_t* ids;
  std::byte* out;
  int64_t per_row;

  // The row that piece `i` is in, or null, and its place there.
  STOKER_HOST_DEVICE const std::byte* find(int64_t i, int64_t& piece) const {
    const int64_t row = i / per_row;
    piece = i - row * per_row;
    return in_range(ids[row], table.num_rows) ? locate(table, ids[row]) : nullptr;
  }
};

template <class Piece>
struct CopyPiece : Pieces {
  STOKER_HOST_DEVICE void operator()(int64_t i) const {
    int64_t piece = 0;
    if (const std::byte* const row = find(i, piece)) {
      reinterpret_cast<Piece*>(out)[i] = reinterpret_cast<const Piece*>(row)[piece];
    }
  }
};

template <class Stored, class Out, int kCount>
struct ConvertPiece : Pieces {
  STOKER_HOST_DEVICE void operator()(int64_t i) const {
    int64_t piece = 0;
    const std::byte* const bytes = find(i, piece);
    if (bytes == nullptr) return;
    const StoredRow<Stored> row(bytes);
    const auto stored = reinterpret_cast<const Pack<Stored, kCount>*>(row.values)[piece];
    Pack<Out, kCount> converted;
    for (int k = 0; k < kCount; ++k) converted.values[k] = Out(row.widen(stored.values[k]));
    reinterpret_cast<Pack<Out, kCount>*>(out)[i] = converted;
  }
};

// Whether every stored row starts at a multiple of `bytes`.
bool rows_align(const TableView& table, uint64_t bytes) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(table.data) |
                        reinterpret_cast<uintptr_t>(table.cache) | table.stride |
                        table.bytes_per_row();
  return bits % bytes == 0;
}

bool aligns(const std::byte* data, uint64_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

}  // namespace

void gather(const Stream& stream, const TableView& table, std::span<const int64_t> ids,
            Destination out) {
  const Launch launch(stream, "stoker::gather");
  STOKER_ASSERT(table.file < 0);
  const auto run = [&]<class Body>(Body, int64_t per_row) {
    for_each(stream, std::ssize(ids) * per_row, Body{{table, ids.data(), out.data, per_row}});
  };
  if (out.encoding == table.encoding) {
    const auto copy_as = [&]<class Piece>(Piece) {
      if (!rows_align(table, sizeof(Piece)) || !aligns(out.data, sizeof(Piece))) return false;
      run(CopyPiece<Piece>{}, table.bytes_per_row() / static_cast<int64_t>(sizeof(Piece)));
      return true;
    };
    if (copy_as(Pack<uint32_t, 4>{}) || copy_as(uint64_t{}) || copy_as(uint32_t{})) return;
    if (!copy_as(uint16_t{})) copy_as(uint8_t{});
    return;
  }
  with_conversion(table.encoding, out.encoding, [&]<class Stored, class Out>(Stored, Out) {
    if (table.width % 4 == 0 && rows_align(table, 4 * sizeof(Stored)) &&
        aligns(out.data, 4 * sizeof(Out))) {
      return run(ConvertPiece<Stored, Out, 4>{}, table.width / 4);
    }
    run(ConvertPiece<Stored, Out, 1>{}, table.width);
  });
}

}  // namespace stoker
