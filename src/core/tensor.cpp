#include "stoker/tensor.h"

#include <functional>
#include <numeric>
#include <utility>

namespace stoker {

std::string ScalarType::name() const {
  switch (code) {
    case kInt:
      return "int" + std::to_string(bits);
    case kUInt:
      return "uint" + std::to_string(bits);
    case kFloat:
      return "float" + std::to_string(bits);
    case kBFloat:
      return "bfloat" + std::to_string(bits);
    case kComplex:
      return "complex" + std::to_string(bits);
    case kBool:
      break;
  }
  return "bool";
}

Tensor::Tensor(Buffer values, ScalarType type, std::vector<int64_t> shape)
    : values_(std::make_shared<Buffer>(std::move(values))), type_(type), shape_(std::move(shape)) {
  const int64_t size =
      std::accumulate(shape_.begin(), shape_.end(), int64_t{type.bits / 8}, std::multiplies());
  STOKER_ASSERT(values_->size() == size);
}

}  // namespace stoker
