// Runs kernels on host threads, in an order that changes with every launch, so that sanitizers see
// every access and a kernel that relies on an order fails its tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace stoker {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockSize = 256;
inline constexpr int kSectorBytes = 32;  // The least that memory delivers,
inline constexpr int kLineBytes = 128;   // and the most that one request over the bus asks for.

// Sums over warps' requests. The n-th load by each lane of a warp makes one request, as does the
// n-th store; a sector or line counts once for each request that touches it.
struct Traffic {
  int64_t requests = 0;
  int64_t bytes = 0;
  int64_t sectors = 0;
  int64_t lines = 0;
};

struct KernelTraffic {
  Traffic loads;
  Traffic stores;
  int64_t blocks = 0;
  int64_t busiest_thread = 0;  // The most accesses that one thread made, one after another.
};

// Counts the accesses through packs.cuh of the kernels that `operation` runs on `kHostDevice`. No
// other thread may run kernels meanwhile.
KernelTraffic count_traffic(const std::function<void()>& operation);

namespace detail {

// Who executes a piece of code together.
enum class Scope : uint8_t { kBlock, kGroup, kLane };

// Where a host thread is within the block that it runs.
struct HostBlock {
  int shuffle = 0;  // Threads and groups run in the order of their index XOR this.
  int thread = 0;
  Scope scope = Scope::kBlock;
};

// `body` gets a few indices at a time, so that it is not called through a pointer for each.
void run_threads(int64_t count, const std::function<void(const int64_t*, const int64_t*)>& body);
void run_blocks(int64_t count, const std::function<void(int64_t, HostBlock&)>& body);

// Aborts for what would hang a GPU or make it fault.
[[noreturn]] void fail_kernel(const char* fault);

class TrafficCounter;
extern TrafficCounter* traffic_counter;

// A null address is an access that the lane sits out.
void count_access(bool store, const void* address, size_t bytes);

}  // namespace detail
}  // namespace stoker
