#include "kernels/common/attention.h"
#include "kernels/cuda/steps.cuh"

namespace stoker::layers {

void attention(const Stream& stream, const Attention& op) {
  const Launch launch(stream, "stoker::attention");
  const int64_t heads = op.scores.heads;
  for_each(stream, op.scores.edges.num_targets * heads,
           [=] STOKER_HOST_DEVICE(int64_t index) { op.compute(index / heads, index % heads); });
}

void attention_backward(const Stream& stream, const AttentionGradient& op) {
  const Launch launch(stream, "stoker::attention_backward");
  const SortedEdges edges = op.scores.edges;
  const int64_t heads = op.scores.heads;
  for_each(stream, edges.num_targets * heads,
           [=] STOKER_HOST_DEVICE(int64_t index) { op.compute(index / heads, index % heads); });
  for_each(stream, edges.num_edges * heads, [=] STOKER_HOST_DEVICE(int64_t index) {
    const int64_t edge = index / heads, head = index % heads;
    if (!op.scores.has(edge)) return;
    atomic_add(op.grad_sources + edges.sources[edge] * heads + head, op.grad_edges[index]);
  });
}

}  // namespace stoker::layers
