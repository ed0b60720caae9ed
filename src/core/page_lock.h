#pragma once

#include <cstddef>

namespace stoker {

// Registers host memory with the CUDA driver for as long as it lives, so that GPUs can read it
// directly. The driver is opened at run time, which lets a build without nvcc pin memory too.
class PageLock {
 public:
  // Does nothing if there is no driver or it refuses; see `locked`.
  PageLock(void* data, size_t size, int device);
  PageLock(const PageLock&) = delete;
  PageLock& operator=(const PageLock&) = delete;
  ~PageLock();

  bool locked() const { return data_ != nullptr; }

 private:
  void* data_ = nullptr;
  int device_;
};

}  // namespace stoker
