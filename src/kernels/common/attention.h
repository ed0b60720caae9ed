// GAT's attention coefficients: for each target and head, the softmax over the target's edges of
// leaky_relu(source's score + target's score + edge's score). All arrays have a column per head.
#pragma once

#include <bit>

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

struct Scores {
  SortedEdges edges;
  const float* of_nodes;  // [nodes, 2, heads]: as one product gives them. Targets are among them.
  const float* of_edges;  // May be null.
  int64_t num_nodes;
  int64_t heads;
  float slope;

  STOKER_HOST_DEVICE bool has(int64_t edge) const {
    return in_range(edges.sources[edge], num_nodes);
  }

  // Where an end's scores start in `of_nodes`, and in their gradient.
  STOKER_HOST_DEVICE int64_t at_source(int64_t edge) const {
    return 2 * edges.sources[edge] * heads;
  }
  STOKER_HOST_DEVICE int64_t at_target(int64_t target) const { return (2 * target + 1) * heads; }

  STOKER_HOST_DEVICE float sum(int64_t edge, int64_t target, int64_t head) const {
    const float ends = of_nodes[at_source(edge) + head] + of_nodes[at_target(target) + head];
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
  float* grad_nodes;       // All of it is written.
  float* grad_edges;       // On a GPU, may be null.
  bool to_sources = true;  // If not, the sources' part stays 0.
};

// The CPU's sums are repeatable; the GPU adds to the sources' gradient in no fixed order.
void attention_backward(const AttentionGradient& op);
void attention_backward(const Stream& stream, const AttentionGradient& op);

}  // namespace stoker::layers
