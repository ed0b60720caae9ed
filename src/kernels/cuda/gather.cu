// A group moves a row, in packs as wide as alignment allows.
#include "kernels/common/rows.h"
#include "kernels/cuda/packs.cuh"
#include "stoker/table.h"

namespace stoker {
namespace {

constexpr int kDepth = 4;
constexpr int64_t kWidestRow = 1 << 30;  // Places within a row have 32 bits.

// Over the bus, a thread mostly waits while it keeps other kernels off its multiprocessor. This
// many blocks have several times the 100 kB in flight that fill PCIe 5, and take 6% of an H100's
// threads.
constexpr int64_t kBlocksOverBus = 64;

template <class Move>
struct GatherRows {
  TableView table;
  const int64_t* ids;
  int packs;
  Move move;

  STOKER_HOST_DEVICE void operator()(const Group& group, int64_t i) const {
    using Stored = typename Move::Stored;
    constexpr int kCount = Move::kCount;
    const std::byte* const bytes =
        in_range(ids[i], table.num_rows) ? locate(table, ids[i]) : nullptr;
    if (bytes == nullptr) return;
    const auto row = move.open(bytes);
    // Where a row takes several requests, the lanes start from the beginning of its first line, so
    // that no line is asked for twice: the bus charges by the request.
    constexpr int kPackBytes = sizeof(Stored) * kCount;
    const auto into_line = static_cast<int>(reinterpret_cast<uintptr_t>(row.values) % kLineBytes);
    const int skew = packs <= group.size() ? 0 : (into_line / kPackBytes) & (group.size() - 1);
    group.each([&](int lane) {
      in_flight<kDepth>(
          lane - skew, packs, group.size(),
          [&](int pack, bool active) { return load<kCount>(row.values, pack * kCount, active); },
          [&](int pack, Pack<Stored, kCount> values, bool active) {
            move.write(row, values, (i * packs + pack) * kCount, active);
          });
    });
  }
};

template <int kBytes>
struct Copy {
  using Stored = std::byte;
  static constexpr int kCount = kBytes;
  struct Row {
    const std::byte* values;
  };

  Destination out;

  STOKER_HOST_DEVICE Row open(const std::byte* row) const { return {row}; }
  STOKER_HOST_DEVICE void write(Row /*row*/, Pack<Stored, kCount> values, int64_t at,
                                bool active) const {
    store(out.data, at, values, active);
  }
};

template <class T, int kValues>
struct Convert {
  using Stored = T;
  static constexpr int kCount = kValues;

  void* out;
  Dtype dtype;

  STOKER_HOST_DEVICE StoredRow<T> open(const std::byte* row) const { return StoredRow<T>(row); }
  STOKER_HOST_DEVICE void write(StoredRow<T> row, Pack<T, kCount> stored, int64_t at,
                                bool active) const {
    const auto value = [&](int k) {
      if constexpr (std::is_same_v<T, int8_t>) {
        return row.widen(stored.values[k]);
      } else {
        return widen(stored.values[k]);
      }
    };
    store_as<kCount>(dtype, out, at, value, active);
  }
};

// What every stored row's address is a multiple of.
int64_t row_places(const TableView& table) {
  return place_of(table.data, 1) | place_of(table.cache, 1) | table.stride | table.bytes_per_row();
}

template <class Move>
void move_rows(const Stream& stream, const TableView& table, std::span<const int64_t> ids,
               int64_t values, const Move& move) {
  if (values > kWidestRow) {
    throw InputError(concat("a GPU gathers rows of at most ", kWidestRow, " values, not ", values,
                            "; split the table by columns"));
  }
  const auto packs = static_cast<int>(values / Move::kCount);
  const Lanes lanes = lanes_for_row(packs, sizeof(typename Move::Stored) * Move::kCount, kDepth);
  for_each_group(stream, std::ssize(ids), lanes, GatherRows<Move>{table, ids.data(), packs, move},
                 table.in_host_memory ? kBlocksOverBus : kMostBlocks);
}

}  // namespace

void gather(const Stream& stream, const TableView& table, std::span<const int64_t> ids,
            Destination out) {
  const Launch launch(stream, "stoker::gather");
  STOKER_ASSERT(table.file < 0);
  if (out.encoding == table.encoding) {
    return with_pack_size<kWidestAccess, 2>(
        row_places(table) | place_of(out.data, 1), [&]<int kBytes>() {
          move_rows(stream, table, ids, table.bytes_per_row(), Copy<kBytes>{out});
        });
  }
  with_conversion(table.encoding, out.encoding, [&]<class Stored, class Out>(Stored, Out) {
    constexpr Dtype kDtype = std::is_same_v<Out, float>     ? Dtype::kFloat32
                             : std::is_same_v<Out, Float16> ? Dtype::kFloat16
                                                            : Dtype::kBFloat16;
    const int64_t multiples =
        row_places(table) / int64_t{sizeof(Stored)} | table.width | place_of(out.data, kDtype);
    with_pack_size<kWidestAccess / sizeof(float)>(multiples, [&]<int kCount>() {
      move_rows(stream, table, ids, table.width, Convert<Stored, kCount>{out.data, kDtype});
    });
  });
}

}  // namespace stoker
