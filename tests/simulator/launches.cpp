// The calls of the runtime and of cuBLAS that launch kernels. A matrix product counts as one.
#include <cstring>

#include "call.h"
#include "operation.h"

namespace simulator {
namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};

thread_local Configuration pushed;
thread_local cudaStream_t blas_stream;  // Torch sets it before every product.
const void* sleep_kernel = nullptr;     // That of `torch.cuda._sleep`, which is no operator.
int any_handle = 0;

int multiply() {
  return call([] { launch(blas_stream); });
}

}  // namespace

extern "C" {

void* __cudaRegisterFatBinary() {
  return &any_handle;
}

void __cudaRegisterFunction(void* /*binary*/, const void* kernel, const char* name) {
  if (std::strstr(name, "11spin_kernel") != nullptr) sleep_kernel = kernel;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared_bytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 /*block*/, void** /*arguments*/,
                             size_t /*shared*/, cudaStream_t stream) {
  return call([&] {
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
      throw Refusal{cudaErrorInvalidConfiguration, "invalid configuration argument"};
    }
    if (kernel != sleep_kernel) return launch(stream);
    note("launch", stream, "sleep");
    enqueue(stream, [] {});
    hold_up(stream);
  });
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel,
                                void** arguments) {
  return cudaLaunchKernel(kernel, how->gridDim, how->blockDim, arguments, 0, how->stream);
}

// CUB chooses its kernels, and so how many it launches, by these.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  *attributes = {.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*kernel*/,
                                                          int threads, size_t /*shared*/) {
  *blocks = 2048 / threads;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel,
                                                                   int threads, size_t shared,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}

int cublasCreate_v2(void** handle) {
  return call([&] {
    refuse_beside_a_capture();  // The real one allocates.
    *handle = new char;
  });
}

int cublasSetStream_v2(void* /*handle*/, cudaStream_t stream) {
  blas_stream = stream;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int /*wanted*/,
                                   void* /*algorithms*/, int* found) {
  *found = 1;
  return 0;
}

int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   void*, void*, void*, size_t, cudaStream_t stream) {
  blas_stream = stream;
  return multiply();
}

}  // extern "C"

#define SIMULATOR_MULTIPLY(name) \
  extern "C" int name() {        \
    return multiply();           \
  }

SIMULATOR_MULTIPLY(cublasDdot_v2)
SIMULATOR_MULTIPLY(cublasDgemmStridedBatched)
SIMULATOR_MULTIPLY(cublasDgemm_v2)
SIMULATOR_MULTIPLY(cublasDgemv_v2)
SIMULATOR_MULTIPLY(cublasDotEx)
SIMULATOR_MULTIPLY(cublasGemmEx)
SIMULATOR_MULTIPLY(cublasGemmStridedBatchedEx)
SIMULATOR_MULTIPLY(cublasSdot_v2)
SIMULATOR_MULTIPLY(cublasSgemmEx)
SIMULATOR_MULTIPLY(cublasSgemmStridedBatched)
SIMULATOR_MULTIPLY(cublasSgemm_v2)
SIMULATOR_MULTIPLY(cublasSgemv_v2)

SIMULATOR_IGNORE(__cudaRegisterFatBinaryEnd)
SIMULATOR_IGNORE(__cudaRegisterVar)
SIMULATOR_IGNORE(__cudaUnregisterFatBinary)
SIMULATOR_IGNORE(cudaFuncSetAttribute)
SIMULATOR_IGNORE(cublasDestroy_v2)
SIMULATOR_IGNORE(cublasGetMathMode)
SIMULATOR_IGNORE(cublasGetPointerMode_v2)
SIMULATOR_IGNORE(cublasSetMathMode)
SIMULATOR_IGNORE(cublasSetPointerMode_v2)
SIMULATOR_IGNORE(cublasSetSmCountTarget)
SIMULATOR_IGNORE(cublasSetWorkspace_v2)

}  // namespace simulator
