#include "kernels/common/attention.h"

#include "kernels/cpu/simd.h"

namespace stoker::layers {
namespace {

template <class Op>
void for_each_target_and_head(const Op& op) {
  constexpr int64_t kPasses = 3;
  const Scores& scores = op.scores;
  const int64_t values = scores.edges.num_edges * scores.heads * kPasses;
  for_ranges(scores.edges.num_targets, values, [&](int64_t first, int64_t last) {
    const Op local = op;
    for (int64_t target = first; target < last; ++target) {
      for (int64_t head = 0; head < scores.heads; ++head) local.compute(target, head);
    }
  });
}

}  // namespace

void attention(const Attention& op) {
  for_each_target_and_head(op);
}

void attention_backward(const AttentionGradient& op) {
  for_each_target_and_head(op);
  // One thread keeps the order of the sums fixed, and is quicker than sorting the edges by source.
  const Scores scores = op.scores;
  for (int64_t edge = 0; edge < scores.edges.num_edges; ++edge) {
    if (!scores.has(edge)) continue;
    float* const sums = op.grad_sources + scores.edges.sources[edge] * scores.heads;
    for (int64_t head = 0; head < scores.heads; ++head) {
      sums[head] += op.grad_edges[edge * scores.heads + head];
    }
  }
}

}  // namespace stoker::layers
