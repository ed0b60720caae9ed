// The steps' two executors: the CUDA runtime with CUB, and host threads with the standard library.
#include <numeric>
#include <stdexcept>
#include <utility>

#include "core/random.h"
#include "core/threads.h"
#include "kernels/cuda/steps.cuh"
#include "stoker/error.h"

#ifdef __CUDACC__
#include <nvtx3/nvToolsExt.h>

#include <cub/device/device_scan.cuh>
#endif

namespace stoker {
namespace {

void scan_on_host(std::span<int64_t> values) {
  int64_t sum = 0;
  for (int64_t& value : values) sum += std::exchange(value, sum);
}

}  // namespace

void detail::for_each_on_host(int64_t count, const std::function<void(int64_t)>& body) {
  // A random stride that is coprime with the count visits every index once, in a new order each
  // time.
  static std::atomic<uint64_t> launches = 0;
  const Random random(launches++);
  const int64_t start = random.below(count, 0);
  int64_t stride = 1 + random.below(std::min<int64_t>(count, 1 << 20), 1);
  while (std::gcd(stride, count) != 1) ++stride;
  parallel_ranges(count, 256, 3, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body((start + i * stride) % count);
  });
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
  try {
    const Launch launch(Stream{device}, "stoker::probe");
    cudaFuncAttributes attributes;
    detail::check(cudaFuncGetAttributes(&attributes, probe_kernel));
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

Launch::Launch(const Stream& stream, const char* name) {
  if (stream.device != kHostDevice) {
    int current = 0;
    detail::check(cudaGetDevice(&current));
    if (current != stream.device) {
      detail::check(cudaSetDevice(stream.device));
      previous_device_ = current;
    }
  }
  nvtxRangePushA(name);
}

Launch::~Launch() {
  nvtxRangePop();
  if (previous_device_ != kHostDevice) cudaSetDevice(previous_device_);
}

void fill_bytes(const Stream& stream, std::span<std::byte> bytes, uint8_t value) {
  if (stream.device == kHostDevice) return std::fill(bytes.begin(), bytes.end(), std::byte{value});
  detail::check(
      cudaMemsetAsync(bytes.data(), value, bytes.size(), static_cast<cudaStream_t>(stream.handle)));
}

int64_t scan_scratch_bytes(const Stream& stream, int64_t count) {
  if (stream.device == kHostDevice) return 0;
  STOKER_ASSERT(count <= INT32_MAX);
  const Launch launch(stream, "stoker::scan_scratch_bytes");  // CUB tunes for the current device.
  size_t bytes = 0;
  int64_t* const none = nullptr;
  detail::check(cub::DeviceScan::ExclusiveSum(nullptr, bytes, none, none, static_cast<int>(count)));
  return static_cast<int64_t>(bytes);
}

void exclusive_scan(const Stream& stream, std::span<int64_t> values, std::span<std::byte> scratch) {
  if (stream.device == kHostDevice) return scan_on_host(values);
  size_t bytes = scratch.size();
  detail::check(cub::DeviceScan::ExclusiveSum(scratch.data(), bytes, values.data(), values.data(),
                                              static_cast<int>(values.size()),
                                              static_cast<cudaStream_t>(stream.handle)));
}

#else

bool built_with_cuda() {
  return false;
}

std::string why_no_kernels(int /*device*/) {
  return "Stoker was built without CUDA; reinstall it with nvcc 12 or newer on PATH";
}

Launch::Launch(const Stream& stream, const char* /*name*/) {
  if (stream.device != previous_device_) throw std::runtime_error(why_no_kernels(stream.device));
}

Launch::~Launch() = default;

void fill_bytes(const Stream& /*stream*/, std::span<std::byte> bytes, uint8_t value) {
  std::fill(bytes.begin(), bytes.end(), std::byte{value});
}

int64_t scan_scratch_bytes(const Stream& /*stream*/, int64_t /*count*/) {
  return 0;
}

void exclusive_scan(const Stream& /*stream*/, std::span<int64_t> values,
                    std::span<std::byte> /*scratch*/) {
  scan_on_host(values);
}

#endif

}  // namespace stoker
