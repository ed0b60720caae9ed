// GAT's attention coefficients: for each target and head, the softmax over the target's edges of
// leaky_relu(source's score + target's score + edge's score). All arrays have a column per head.
#pragma once

#include <bit>

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

struct Scores {
  SortedEdges edges;
  const float* of_sources;
  const float* of_targets;
  const float* of_edges;  // May be null.
  int64_t num_sources;
  int64_t heads;
  float slope;

  STOKER_HOST_DEVICE bool has(int64_t edge) const {
    return in_range(edges.sources[edge], num_sources);
  }

  STOKER_HOST_DEVICE float sum(int64_t edge, int64_t target, int64_t head) const {
    const float ends =
        of_sources[edges.sources[edge] * heads + head] + of_targets[target * heads + head];
    return of_edges == nullptr ? ends : ends + of_edges[edge * heads + head];
  }

  // Leaky ReLU is its argument times this.
  STOKER_HOST_DEVICE float gain(float score) const {
    return std::bit_cast<float>(
        detail::select(score > 0, std::bit_cast<uint32_t>(1.0F), std::bit_cast<uint32_t>(slope)));
  }
};

struct Attention {
  Scores scores;
  float* coefficients;  // 0 for absent edges and padding.
};

void attention(const Attention& op);
void attention(const Stream& stream, const Attention& op);

struct AttentionGradient {
  Scores scores;
  const float* coefficients;
  const float* grad;
  float* grad_sources;  // May be null.
  float* grad_targets;
  float* grad_edges;  // On a GPU, may be null.
};

// The CPU's sums are repeatable; the GPU adds to `grad_sources` in no fixed order.
void attention_backward(const AttentionGradient& op);
void attention_backward(const Stream& stream, const AttentionGradient& op);

}  // namespace stoker::layers
