// An activation's loops on the CPU. They are inlined into each kernel that activates, and so
// compiled for its SIMD.
#pragma once

#include "kernels/common/activation.h"
#include "kernels/cpu/simd.h"

namespace stoker::layers {

// Writes one row of the output from these values, which may be that row.
template <class T, class Vector, class In>
void activate_row(const Activation& op, int64_t row, const In* values) {
  T* const out = static_cast<T*>(op.out) + row * op.x.width;
  const uint64_t key = op.row_key(row);
  const auto write = [&]<class Part>(std::type_identity<Part>, int64_t at) {
    using Words = typename Part::Words;
    Part part = Part::load(values + at);
    if (op.bias != nullptr) part.lanes += Part::load(op.bias + at).lanes;
    if (op.relu) part = part.rectified();
    if (op.dropout.drops()) {
      const Words draws = Dropout::draw(key, Part::numbers() + static_cast<uint32_t>(at));
      const Words dropped = Part::below(draws, Words{} + op.dropout.threshold());
      part.lanes *= Part{typename Part::Lanes{} + op.dropout.scale()}.without(dropped).lanes;
    }
    part.store(out + at);
  };
  for_columns<Vector>(op.x.width, write);
}

// `ActivationGradient::passed`, for a vector.
template <class Vector, class T>
Vector passing(const T* grad, const T* output, Dropout dropout) {
  return Vector{Vector::load(grad).lanes * dropout.scale()}.without(
      Vector::load(output).not_positive());
}

}  // namespace stoker::layers
