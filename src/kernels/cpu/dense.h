// The two float32 matrix products that a BLAS does badly, because it sees only the matrices. The
// rest, and all on a GPU, are left to torch.
#pragma once

#include <vector>

#include "kernels/common/activation.h"
#include "kernels/common/aggregate.h"

namespace stoker::layers {

// A model's first layer: aggregates rows of a feature table, multiplies them by a weight and
// activates. Apart, aggregation waits on memory and the product on arithmetic; together, the next
// targets' neighbours arrive while these are multiplied. The weight should fit the L2 cache.
struct FirstLayer {
  std::vector<Aggregation> parts;  // Of one x. Their single heads lie side by side in `rows`.
  const float* rows;               // [targets, in_width]
  int64_t in_width;
  const float* weight;    // [out width, in_width]
  Activation activation;  // In place, on the product.
};

void first_layer(const FirstLayer& op);

// The gradients of the weight and bias of a layer that ends in ReLU and dropout. ReLU alone stops
// about half of the gradient, and the product skips what is stopped. The sums are repeatable for
// one number of threads.
struct WeightGradient {
  Rows x;               // The layer's input, [rows, heads, in width].
  const float* output;  // [rows, heads * out_width]
  const float* grad;    // Of the output.
  int64_t out_width;
  Dropout dropout;
  float* grad_weight;  // [heads, out_width, in width], added to.
  float* grad_bias;    // [heads * out_width], added to.
};

void weight_gradient(const WeightGradient& op);

}  // namespace stoker::layers
