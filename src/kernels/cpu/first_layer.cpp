#include "core/prefetch.h"
#include "kernels/cpu/activate_rows.h"
#include "kernels/cpu/dense.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/ranges.h"
#include "kernels/cpu/row_sums.h"

namespace stoker::layers {
namespace {

// All that these targets will read and write.
template <class Stored, class T>
void list_lines(const FirstLayer& op, int64_t first, int64_t last, Lookahead& lookahead) {
  lookahead.clear();
  const Aggregation& sums = op.sums;
  const auto for_each_row = [&](const auto& body) {
    const auto visit = [&](int64_t node) {
      const int64_t row = sums.ids.of(node);
      if (in_range(row, sums.x.count))
        body(static_cast<const Stored*>(sums.x.data) + sums.x.start(row, 0));
    };
    const int64_t end = sums.edges.begin(last);
    for (int64_t edge = sums.edges.begin(first); edge < end; ++edge)
      visit(sums.edges.sources[edge]);
    for (int64_t target = first; target < last; ++target) {
      if (sums.with_roots) visit(target);
      if (const float* const known = sums.known.row_of(target, sums.x.width)) body(known);
    }
  };
  // Even a prefetch waits for its page's address, so those are found first, many at a time.
  for_each_row([&](const auto* row) {
    prefetch_to_l2(row);
    prefetch_to_l2(row + sums.x.width - 1);
    asm volatile("");
  });
  for_each_row([&](const auto* row) { lookahead.add(row, sums.x.width); });
  const int64_t in_width = sums.out.stride, out_width = op.activation.x.width;
  lookahead.add(static_cast<T*>(sums.out.data) + first * in_width, (last - first) * in_width);
  lookahead.add(static_cast<T*>(op.activation.out) + first * out_width, (last - first) * out_width);
}

template <class Stored, class T, class Vector>
void compute(const FirstLayer op, Weight& weight, Tiles& tiles) {
  const int64_t in_width = op.sums.out.stride;
  TileProducts<T, Vector> products(weight);
  RowSums<Stored, Vector> sums(op.sums);
  Lookahead lookahead;
  const auto nothing = [](int64_t) {};
  tiles.take([&](int64_t first, int64_t last, int64_t ahead) {
    sums.aggregate(first, last, nothing, nothing);
    list_lines<Stored, T>(op, last, last + ahead, lookahead);
    products.multiply(static_cast<const T*>(op.sums.out.data) + first * in_width, last - first,
                      lookahead);
    for (int64_t row = first; row < last; ++row) {
      activate_row<T, Vector>(op.activation, row, products.row(row - first));
    }
  });
}

template <class Stored>
void compute_on_all_threads(const FirstLayer& op) {
  Weight weight(op.weight, 1, op.activation.x.width, op.sums.out.stride, false);
  Tiles tiles(op.activation.x.count, kProductTile);
  const auto body = [&]<class T, class Vector>(T, std::type_identity<Vector>) {
    compute<Stored, T, Vector>(op, weight, tiles);
  };
#pragma omp parallel if (tiles.are_many())
  with_products(op.sums.out.dtype, body);
}

}  // namespace

void first_layer(const FirstLayer& op) {
  if (op.sums.x.width >= simd::kMostLanes) {
    return dispatch(op.sums.x.dtype,
                    [&]<class Stored>(Stored) { compute_on_all_threads<Stored>(op); });
  }
  aggregate(op.sums);
  const MutableRows& rows = op.sums.out;
  linear(
      {{rows.data, rows.dtype, rows.count, 1, rows.stride, rows.stride}, op.weight, op.activation});
}

}  // namespace stoker::layers
