#include "kernels/cpu/activate_rows.h"
#include "kernels/cpu/dense.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/ranges.h"

namespace stoker::layers {
namespace {

template <class T, class Vector>
void project(const Linear op, Weight& weight, Tiles& tiles) {
  const Activation& end = op.activation;
  const auto* const x = static_cast<const T*>(op.x.data);
  TileProducts<T, Vector> products(weight);
  Lookahead lookahead;
  tiles.take([&](int64_t first, int64_t last, int64_t ahead) {
    lookahead.clear();
    lookahead.add(x + last * op.x.stride, ahead * op.x.stride);
    lookahead.add(static_cast<T*>(end.out) + last * end.x.width, ahead * end.x.width);
    products.multiply(x + first * op.x.stride, last - first, lookahead);
    for (int64_t row = first; row < last; ++row)
      activate_row<T, Vector>(end, row, products.row(row - first));
  });
}

template <class T, class Vector>
void project_back(const InputGradient op, Weight& weight, Tiles& tiles) {
  const auto* const grad = static_cast<const T*>(op.before.grad.data);
  const auto* const output = static_cast<const T*>(op.before.output);
  auto* const out = static_cast<T*>(op.out.data);
  const int64_t width = op.before.grad.width, stride = op.out.stride;
  TileProducts<T, Vector> products(weight);
  std::vector<T> passed(output == nullptr ? 0 : kProductTile * width);
  Lookahead lookahead;
  tiles.take([&](int64_t first, int64_t last, int64_t ahead) {
    const T* rows = grad + first * width;
    lookahead.clear();
    lookahead.add(grad + last * width, ahead * width);
    if (output != nullptr) {
      lookahead.add(output + last * width, ahead * width);
      for_columns<Vector>((last - first) * width,
                          [&]<class Part>(std::type_identity<Part>, int64_t at) {
                            passing<Part>(rows + at, output + first * width + at, op.before.dropout)
                                .store(passed.data() + at);
                          });
      rows = passed.data();
    }
    lookahead.add(out + last * stride, ahead * stride);
    products.multiply(rows, last - first, lookahead);
    for (int64_t row = first; row < last; ++row) {
      for_columns<Vector>(stride, [&]<class Part>(std::type_identity<Part>, int64_t at) {
        Part::load(products.row(row - first) + at).store(out + row * stride + at);
      });
    }
  });
}

}  // namespace

bool has_products([[maybe_unused]] Dtype dtype) {
#ifdef __clang__
  return false;  // Its `flatten` inlines one level only, which leaves the loops far slower than a
                 // BLAS.
#else
  if (dtype == Dtype::kFloat32) return simd_width() >= SimdWidth::kAvx2;
  return dtype == Dtype::kBFloat16 && simd_width() == SimdWidth::kAvx512 &&
         bfloat16_unit() == BFloat16Unit::kAvx512;
#endif
}

void linear(const Linear& op) {
  Weight weight(op.weight, op.x.heads, op.activation.x.width / op.x.heads, op.x.width, false);
  Tiles tiles(op.x.count, kProductTile);
#pragma omp parallel if (tiles.are_many())
  with_products(op.x.dtype, [&]<class T, class Vector>(T, std::type_identity<Vector>) {
    project<T, Vector>(op, weight, tiles);
  });
}

void input_gradient(const InputGradient& op) {
  Weight weight(op.weight, op.out.heads, op.out.width, op.before.grad.width / op.out.heads, true);
  Tiles tiles(op.out.count, kProductTile);
#pragma omp parallel if (tiles.are_many())
  with_products(op.out.dtype, [&]<class T, class Vector>(T, std::type_identity<Vector>) {
    project_back<T, Vector>(op, weight, tiles);
  });
}

}  // namespace stoker::layers
