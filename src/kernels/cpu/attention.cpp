#include "kernels/common/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/simd.h"

namespace stoker::layers {
namespace {

void compute(const Attention& op, int64_t target, int64_t head) {
  const Scores& scores = op.scores;
  const int64_t begin = scores.edges.begin(target), end = scores.edges.end(target);
  const int64_t heads = scores.heads;
  float largest = -INFINITY;
  for (int64_t edge = begin; edge < end; ++edge) {
    if (!scores.has(edge)) continue;
    const float score = scores.sum(edge, target, head);
    const float logit = op.coefficients[edge * heads + head] = score * scores.gain(score);
    largest = logit > largest ? logit : largest;
  }
  float total = 0;
  for (int64_t edge = begin; edge < end; ++edge) {
    float& value = op.coefficients[edge * heads + head];
    if (scores.has(edge)) total += value = expf(value - largest);
  }
  const float scale = total == 0 ? 0 : 1 / total;
  for (int64_t edge = begin; edge < end; ++edge) op.coefficients[edge * heads + head] *= scale;
}

// All but the sources' gradient, to which many targets add.
void compute(const AttentionGradient& op, int64_t target, int64_t head) {
  const Scores& scores = op.scores;
  const int64_t begin = scores.edges.begin(target), end = scores.edges.end(target);
  float expected = 0;
  for (int64_t edge = begin; edge < end; ++edge) {
    expected += op.coefficients[edge * scores.heads + head] * op.grad[edge * scores.heads + head];
  }
  float total = 0;
  for (int64_t edge = begin; edge < end; ++edge) {
    if (!scores.has(edge)) continue;
    const int64_t at = edge * scores.heads + head;
    const float gain = scores.gain(scores.sum(edge, target, head));
    total += op.grad_edges[at] = op.coefficients[at] * (op.grad[at] - expected) * gain;
  }
  op.grad_nodes[scores.at_target(target) + head] = total;
}

template <class Op>
void for_each_target_and_head(const Op& op) {
  constexpr int64_t kPasses = 3;
  const Scores& scores = op.scores;
  const int64_t values = scores.edges.num_edges * scores.heads * kPasses;
  for_ranges(scores.edges.num_targets, values, [&](int64_t first, int64_t last) {
    const Op local = op;
    for (int64_t target = first; target < last; ++target) {
      for (int64_t head = 0; head < scores.heads; ++head) compute(local, target, head);
    }
  });
}

}  // namespace

void attention(const Attention& op) {
  std::fill_n(op.coefficients, op.scores.edges.num_edges * op.scores.heads, 0.0F);
  for_each_target_and_head(op);
}

void attention_backward(const AttentionGradient& op) {
  const Scores scores = op.scores;
  std::fill_n(op.grad_edges, scores.edges.num_edges * scores.heads, 0.0F);
  std::fill_n(op.grad_nodes, 2 * scores.num_nodes * scores.heads, 0.0F);
  for_each_target_and_head(op);
  if (!op.to_sources) return;
  // One thread keeps the order of the sums fixed, and is quicker than sorting the edges by source.
  for (int64_t edge = 0; edge < scores.edges.num_edges; ++edge) {
    if (!scores.has(edge)) continue;
    float* const sums = op.grad_nodes + scores.at_source(edge);
    for (int64_t head = 0; head < scores.heads; ++head) {
      sums[head] += op.grad_edges[edge * scores.heads + head];
    }
  }
}

}  // namespace stoker::layers
