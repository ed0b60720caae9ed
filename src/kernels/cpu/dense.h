// Products of many rows with a small weight. A BLAS sees only the matrices, so it can
// neither hide the waits for memory behind them nor activate in the cache. All others are left to
// torch.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/common/aggregate.h"

namespace stoker::layers {

// Whether these kernels beat torch's at a type, which all of an operation's matrices then have.
// They leave bfloat16 to a CPU's AMX unit, through torch, if it has one.
bool has_products(Dtype dtype);

// Each head of x times its weight, side by side, and then activated.
struct Linear {
  Rows x;                 // Contiguous.
  const void* weight;     // [heads, out width, x.width]
  Activation activation;  // In place, on the products.
};

void linear(const Linear& op);

// The gradient of that layer's x.
struct InputGradient {
  ActivationGradient before;  // Its `output` is null without ReLU, and its `out` is not used.
  const void* weight;
  MutableRows out;  // Contiguous.
};

void input_gradient(const InputGradient& op);

// A model's first layer: aggregates rows of a feature table, multiplies them by a weight and
// activates. Apart, aggregation waits on memory and the product on arithmetic; together, the next
// targets' neighbours arrive while these are multiplied. The weight should fit the L2 cache.
struct FirstLayer {
  Aggregation sums;       // With one head besides the roots.
  const void* weight;     // [out width, a whole row of the sums]
  Activation activation;  // In place, on the product.
};

void first_layer(const FirstLayer& op);

// The gradients of that layer's weight and bias. The sums are repeatable for one number of threads.
struct WeightGradient {
  Rows x;              // The layer's input, [rows, heads, in width].
  const void* output;  // [rows, heads * out_width], or null without ReLU.
  const void* grad;    // Of the output.
  int64_t out_width;
  Dropout dropout;
  float* grad_weight;  // [heads, out_width, in width], added to.
  float* grad_bias;    // [heads * out_width], added to.
};

void weight_gradient(const WeightGradient& op);

// What that calls in float32 after ReLU, which alone stops about half of the gradient: it skips
// what is stopped.
void sparse_weight_gradient(const WeightGradient& op);

}  // namespace stoker::layers
