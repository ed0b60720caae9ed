// GAT scores a row x by att · (W x), which is (att W) · x. This folds both of a layer's attention
// vectors into its weight. The arrays are tiny, so what counts is that it takes a single launch.
#pragma once

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

struct AttentionWeights {
  const float* weight;      // [heads, channels, width]
  const float* of_sources;  // [heads, channels], as is the next.
  const float* of_targets;
  int64_t heads;
  int64_t channels;
  int64_t width;
};

// out[end, head] = att[end, head] weight[head], for sources and then targets.
struct Scorers {
  AttentionWeights in;
  Dtype dtype;
  void* out;  // [2, heads, width]
};

void scorers(const Stream& stream, const Scorers& op);

struct ScorersGradient {
  AttentionWeights in;
  Dtype dtype;
  const void* grad;  // [2, heads, width]
  float* grad_weight;
  float* grad_sources;
  float* grad_targets;
};

// The sums are repeatable.
void scorers_backward(const Stream& stream, const ScorersGradient& op);

}  // namespace stoker::layers
