#pragma once

#include <string>

namespace stoker {

// Stands for a GPU where there is none: its steps run at once on host threads, in a shuffled order
// and on host memory. It exists to test the GPU algorithms, and is far slower than the CPU's own.
inline constexpr int kHostDevice = -1;

// Where GPU steps are enqueued. It owns nothing.
struct Stream {
  int device = kHostDevice;
  void* handle = nullptr;  // A cudaStream_t of that device.
};

// Whether this build was compiled with nvcc.
bool built_with_cuda();

// Why this build's kernels cannot run on `device`; empty if they can.
std::string why_no_kernels(int device);

}  // namespace stoker
