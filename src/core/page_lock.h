#pragma once

#include <cstddef>

namespace stoker {

// Registers host memory with the CUDA driver for as long as it lives, so that GPUs can read it
// directly.
class PageLock {
 public:
  // Does nothing if there is no driver or it refuses.
  // With `outwait_kernels`, it waits for the GPU before it lets the memory go.
  PageLock(void* data, size_t size, int device, bool outwait_kernels);
  PageLock(const PageLock&) = delete;
  PageLock& operator=(const PageLock&) = delete;
  ~PageLock();

  // Whether kernels can use the host's address. Under WSL, for one, they cannot.
  bool device_readable() const { return device_readable_; }

 private:
  void* data_ = nullptr;
  int device_;
  bool outwait_kernels_;
  bool device_readable_ = false;
};

}  // namespace stoker
