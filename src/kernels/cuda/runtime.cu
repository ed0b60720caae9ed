#include <stdexcept>

#include "kernels/cuda/runtime.h"
#include "stoker/error.h"

#ifdef __CUDACC__
#include <nvtx3/nvToolsExt.h>
#endif

namespace stoker {
namespace {

using Simulator = void (*)(void* stream, const char* name, bool is_kernel,
                           const std::function<void()>& work);

// The tests preload a library that stands for the device. Null without it.
Simulator simulator() {
  static const auto found =
      reinterpret_cast<Simulator>(dlsym(RTLD_DEFAULT, "stoker_simulated_enqueue"));
  return found;
}

thread_local const char* operation = "";

}  // namespace

bool detail::on_host(const Stream& stream) {
  return stream.device == kHostDevice || simulator() != nullptr;
}

void detail::enqueue(const Stream& stream, Work kind, const std::function<void()>& work) {
  if (stream.device == kHostDevice) return work();
  simulator()(stream.handle, operation, kind == Work::kKernel, work);
}

#ifdef __CUDACC__

namespace {

__global__ void probe_kernel() {}

}  // namespace

void detail::check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the next launch would report it again.
  throw std::runtime_error(concat("CUDA: ", cudaGetErrorString(status)));
}

bool built_with_cuda() {
  return true;
}

std::string why_no_kernels(int device) {
  if (simulator() != nullptr) return {};
  try {
    const Launch launch(Stream{device}, "stoker::probe");
    cudaFuncAttributes attributes;
    detail::check(cudaFuncGetAttributes(&attributes, probe_kernel));
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

// The runtime works in the driver's current context. Switching with cudaSetDevice instead would, on
// the way back, make a context on GPU 0 in a process that never uses it.
Launch::Launch(const Stream& stream, const char* name) {
  operation = name;
  if (!detail::on_host(stream)) {
    int current = 0;
    detail::check(cudaGetDevice(&current));
    if (current != stream.device && !context_.emplace(stream.device)) {
      throw std::runtime_error(concat("CUDA: GPU ", stream.device, " is absent or unavailable"));
    }
  }
  nvtxRangePushA(name);
}

Launch::~Launch() {
  nvtxRangePop();
}

#else

bool built_with_cuda() {
  return false;
}

std::string why_no_kernels(int /*device*/) {
  if (simulator() != nullptr) return {};
  return "Stoker was built without CUDA; reinstall it with nvcc 12 or newer on PATH";
}

Launch::Launch(const Stream& stream, const char* name) {
  operation = name;
  if (!detail::on_host(stream)) throw std::runtime_error(why_no_kernels(stream.device));
}

Launch::~Launch() = default;

#endif

}  // namespace stoker
