// The CPU adds no floats with atomics. It lists each source's edges by counting them, and then sums
// along the lists, so every row is written once and the order of its sum is fixed.
#include <algorithm>
#include <numeric>

#include "core/scratch.h"
#include "kernels/common/aggregate.h"

namespace stoker::layers {
namespace {

// Calls `body(source, row of the gradient, edge or -1 for a root, its share)`, last edge first.
template <class Body>
void for_each_term(const Scatter& op, const Body& body) {
  const int64_t rows_each = op.with_roots ? 2 : 1;
  for (int64_t target = op.edges.num_targets - 1; target >= 0; --target) {
    const int64_t begin = op.edges.begin(target), end = op.edges.end(target);
    const float scale = share(op.mean, end - begin);
    if (op.with_roots && target < op.out.count) body(target, 2 * target + 1, -1, 1.0F);
    for (int64_t edge = end - 1; edge >= begin; --edge) {
      const int64_t source = op.edges.sources[edge];
      if (in_range(source, op.out.count)) body(source, rows_each * target, edge, scale);
    }
  }
}

}  // namespace

void scatter(const Scatter& op) {
  static const auto pool = BufferPool::create();
  Scratch<int64_t> offsets(*pool);
  Scratch<int64_t> rows(*pool);
  Scratch<float> weights(*pool);
  // Each offset first marks where its source's terms end, and moves back as they are placed.
  int64_t* const ends = offsets.extend(op.out.count + 1);
  std::fill_n(ends, offsets.size(), 0);
  for_each_term(op, [&](int64_t source, auto...) { ++ends[source]; });
  std::partial_sum(ends, ends + offsets.size(), ends);
  rows.resize(ends[op.out.count]);
  weights.resize(rows.size() * op.heads);
  for_each_term(op, [&](int64_t source, int64_t row, int64_t edge, float scale) {
    const int64_t place = --ends[source];
    rows[place] = row;
    for (int64_t head = 0; head < op.heads; ++head) {
      const bool weighed = op.weights != nullptr && edge >= 0;
      weights[place * op.heads + head] =
          weighed ? scale * op.weights[edge * op.heads + head] : scale;
    }
  });

  Rows grad = op.grad;
  if (op.with_roots) grad = {grad.data, grad.dtype, 2 * grad.count, 1, grad.width, grad.width};
  aggregate({grad,
             {ends, rows.data(), op.out.count, rows.size()},
             weights.data(),
             op.heads,
             false,
             op.out});
}

}  // namespace stoker::layers
