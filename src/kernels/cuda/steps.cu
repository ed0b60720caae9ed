#include <algorithm>
#include <utility>

#include "kernels/cuda/steps.cuh"
#include "stoker/error.h"

#ifdef __CUDACC__
#include <cub/device/device_scan.cuh>
#endif

namespace stoker {

void fill_bytes(const Stream& stream, std::span<std::byte> bytes, uint8_t value) {
  if (bytes.empty()) return;
#ifdef __CUDACC__
  if (!detail::on_host(stream)) {
    return detail::check(cudaMemsetAsync(bytes.data(), value, bytes.size(),
                                         static_cast<cudaStream_t>(stream.handle)));
  }
#endif
  detail::enqueue(stream, detail::Work::kFill,
                  [=] { std::fill(bytes.begin(), bytes.end(), std::byte{value}); });
}

int64_t scan_scratch_bytes([[maybe_unused]] const Stream& stream, [[maybe_unused]] int64_t count) {
  size_t bytes = 0;
#ifdef __CUDACC__
  if (!detail::on_host(stream)) {
    STOKER_ASSERT(count <= INT32_MAX);
    const Launch launch(stream, "stoker::scan_scratch_bytes");  // CUB tunes for the current device.
    int64_t* const none = nullptr;
    detail::check(
        cub::DeviceScan::ExclusiveSum(nullptr, bytes, none, none, static_cast<int>(count)));
  }
#endif
  return static_cast<int64_t>(bytes);
}

void exclusive_scan(const Stream& stream, std::span<int64_t> values, std::span<std::byte> scratch) {
#ifdef __CUDACC__
  if (!detail::on_host(stream)) {
    size_t bytes = scratch.size();
    return detail::check(cub::DeviceScan::ExclusiveSum(
        scratch.data(), bytes, values.data(), values.data(), static_cast<int>(values.size()),
        static_cast<cudaStream_t>(stream.handle)));
  }
#endif
  // Two kernels, as in CUB, whose first prepares the scratch.
  detail::enqueue(stream, detail::Work::kKernel,
                  [=] { std::fill(scratch.begin(), scratch.end(), std::byte{0}); });
  detail::enqueue(stream, detail::Work::kKernel, [=] {
    int64_t sum = 0;
    for (int64_t& value : values) sum += std::exchange(value, sum);
  });
}

}  // namespace stoker
