// Reads where a torch tensor is, hundreds of times a batch. nanobind's own import goes through
// Python code, which takes longer than PyG needs to collate the tensor.
#pragma once

#include <optional>
#include <span>

#include "arrays.h"
#include "collate/collate.h"

namespace stoker::bindings {

// A tensor's memory as DLPack describes it. It holds only until Python code next runs.
class Exported {
 public:
  // Nothing but for a dense, real `torch.Tensor` on the CPU that needs no gradient.
  static std::optional<Exported> of(nb::handle value);

  // Starts to load what `of` will read of these, which should be few enough to stay in cache.
  static void prefetch(std::span<PyObject* const> values);

  nb::dlpack::dtype dtype() const { return tensor_.dtype; }
  std::span<const int64_t> shape() const { return {tensor_.shape, dims()}; }
  std::optional<Piece> piece(std::optional<size_t> dim) const;

  // Torch negates the imaginary part of a conjugate lazily, and DLPack does not tell.
  bool may_be_negated() const;

 private:
  size_t dims() const { return tensor_.ndim; }
  bool holds(nb::dlpack::dtype_code code) const {
    return tensor_.dtype.code == static_cast<uint8_t>(code);
  }

  nb::dlpack::dltensor tensor_;
  nb::object capsule_;
};

inline void prefetch_bytes(const void* address, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64)
    __builtin_prefetch(static_cast<const char*>(address) + at);
  asm volatile("");  // GCC drops calls to a function that only prefetches.
}

}  // namespace stoker::bindings
