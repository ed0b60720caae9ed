// The runtime's and the driver's calls on the device itself: one GPU shaped like an H100.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <utility>

#include "call.h"

namespace simulator {
namespace {

constexpr int kVersion = CUDART_VERSION / 1000 * 1000 + 90;  // The newest of its major version.

std::atomic<bool> forked_after_initialisation = false;
thread_local Refusal last_error{cudaSuccess, {}};
int the_context = 0;

void initialise() {
  pthread_atfork(nullptr, nullptr, [] { forked_after_initialisation = true; });
  if (dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) return;
  Dl_info self;
  dladdr(&the_context, &self);
  const auto path = std::filesystem::path(self.dli_fname).replace_filename("liboperators.so");
  if (dlopen(path.c_str(), RTLD_NOW) == nullptr) {
    std::fprintf(stderr, "%s\n", dlerror());
    std::abort();
  }
}

cudaDeviceProp properties() {
  cudaDeviceProp device{.name = "Simulated GPU"};
  size_t free = 0;
  cudaMemGetInfo(&free, &device.totalGlobalMem);
  device.major = 9;
  device.multiProcessorCount = 132;
  device.warpSize = 32;
  device.maxThreadsPerBlock = device.maxThreadsDim[0] = device.maxThreadsDim[1] = 1024;
  device.maxThreadsDim[2] = 64;
  device.maxGridSize[0] = INT32_MAX;
  device.maxGridSize[1] = device.maxGridSize[2] = 65535;
  device.maxThreadsPerMultiProcessor = 2048;
  device.maxBlocksPerMultiProcessor = 32;
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.sharedMemPerBlock = 48 << 10;
  device.sharedMemPerBlockOptin = 227 << 10;
  device.sharedMemPerMultiprocessor = 228 << 10;
  device.l2CacheSize = 50 << 20;
  device.unifiedAddressing = device.canMapHostMemory = 1;
  return device;
}

int attribute(cudaDeviceAttr name) {
  const cudaDeviceProp device = properties();
  switch (name) {
    case cudaDevAttrComputeCapabilityMajor:
      return device.major;
    case cudaDevAttrMultiProcessorCount:
      return device.multiProcessorCount;
    case cudaDevAttrWarpSize:
      return device.warpSize;
    case cudaDevAttrMaxThreadsPerBlock:
      return device.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return device.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX:
      return device.maxGridSize[0];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return device.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return device.sharedMemPerBlockOptin;
    default:
      return 0;
  }
}

void check_ordinal(int ordinal) {
  if (ordinal != 0) throw Refusal{cudaErrorInvalidDevice, "invalid device ordinal"};
}

cudaError_t not_supported() {
  return cudaErrorNotSupported;
}

}  // namespace

cudaError_t call(const std::function<void()>& body) {
  try {
    if (forked_after_initialisation) {
      throw Refusal{cudaErrorInitializationError, "initialization error"};
    }
    static std::once_flag once;
    std::call_once(once, initialise);
    body();
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    last_error = refusal;
  } catch (const std::exception& error) {
    last_error = {cudaErrorLaunchFailure, std::string("a kernel failed: ") + error.what()};
  }
  return last_error.status;
}

extern "C" {

cudaError_t cudaGetLastError() {
  return std::exchange(last_error.status, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error.status;
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaSuccess ? "no error" : last_error.reason.c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = kVersion;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return cudaDriverGetVersion(version);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&] { *count = 1; });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return call([&] { *ordinal = 0; });
}

cudaError_t cudaSetDevice(int ordinal) {
  return call([&] { check_ordinal(ordinal); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int ordinal) {
  return call([&] {
    check_ordinal(ordinal);
    *device = properties();
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int /*ordinal*/) {
  return call([&] { *value = attribute(name); });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(not_supported);
  give(result, cudaDriverEntryPointSuccess);
  return cudaSuccess;
}

// The driver's statuses have the runtime's numbers.

int cuInit(unsigned /*flags*/) {
  return call([] {});
}

int cuDeviceGet(int* device, int ordinal) {
  return call([&] { check_ordinal(*device = ordinal); });
}

int cuDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  return cudaDeviceGetAttribute(value, name, device);
}

int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* active) {
  return call([&] { *flags = 0, *active = 1; });
}

int cuCtxGetCurrent(void** context) {
  return call([&] { *context = &the_context; });
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  return cuCtxGetCurrent(context);
}

int cuGetErrorString(cudaError_t status, const char** text) {
  *text = cudaGetErrorString(status);
  return cudaSuccess;
}

}  // extern "C"

SIMULATOR_IGNORE(cuCtxSetCurrent)
SIMULATOR_IGNORE(cuCtxPushCurrent_v2)
SIMULATOR_IGNORE(cuCtxPopCurrent_v2)
SIMULATOR_IGNORE(cuLogsRegisterCallback)
SIMULATOR_IGNORE(cuLogsUnregisterCallback)

}  // namespace simulator
