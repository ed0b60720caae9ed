// All that GPU operations ask of a device, apart from launching kernels under nvcc.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "core/driver.h"
#include "stoker/stream.h"

namespace stoker {

// Opens every operation: makes the stream's device current and holds an NVTX range.
class Launch {
 public:
  Launch(const Stream& stream, const char* name);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

 private:
  std::optional<driver::Context> context_;
};

namespace detail {

enum class Work : uint8_t { kKernel, kFill };

// Whether the host executes the stream's work: for `kHostDevice`, and for a simulated device.
bool on_host(const Stream& stream);

// Takes all that the host executes in a device's place. `work` owns its arguments, as a kernel
// does, so it may run late and more than once.
void enqueue(const Stream& stream, Work kind, const std::function<void()>& work);

#ifdef __CUDACC__
void check(cudaError_t status);
#endif

}  // namespace detail
}  // namespace stoker
