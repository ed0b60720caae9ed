// GATv2's score of each edge and head: att[head] · leaky_relu(x[source, head] + y[target, head]).
// Unlike GAT's, it is no sum of a score for each end.
#pragma once

#include "kernels/common/layer_views.h"
#include "stoker/stream.h"

namespace stoker::layers {

// x and y are contiguous, and have one type, number of heads and width.
struct Pairs {
  Rows x;
  Rows y;
  const float* att;  // [heads, width]
  float slope;
};

struct PairScores {
  Pairs pairs;
  const int64_t* sources;
  const int64_t* targets;
  int64_t num_edges;
  float* out;  // [edges, heads]; 0 for absent edges.
};

void pair_scores(const PairScores& op);
void pair_scores(const Stream& stream, const PairScores& op);

// The gradient of y. That of x is the same operation on the reversed edges, so no sum needs
// atomics.
struct PairGradient {
  Pairs pairs;
  SortedEdges edges;  // With a target for each row of y.
  const float* grad;  // Of the scores.
  void* grad_y;       // Laid out as y.
  float* grad_att;    // Each target's term of it, laid out as y. May be null.
};

void pair_scores_backward(const PairGradient& op);
void pair_scores_backward(const Stream& stream, const PairGradient& op);

}  // namespace stoker::layers
