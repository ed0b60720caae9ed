#include "kernels/cuda/host_executor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "core/random.h"
#include "core/threads.h"

namespace stoker {
namespace {

constexpr int kHostThreads = 3;
constexpr int64_t kBlocksPerTask = 8;

Random next_launch() {
  static std::atomic<uint64_t> launches = 0;
  return Random(launches++);
}

// A random stride that is coprime with the count visits every index once.
class Order {
 public:
  Order(int64_t count, const Random& random)
      : count_(count),
        start_(random.below(count, 0)),
        stride_(1 + random.below(std::min<int64_t>(count, 1 << 20), 1)) {
    while (std::gcd(stride_, count) != 1) ++stride_;
  }

  int64_t operator[](int64_t i) const { return (start_ + i * stride_) % count_; }

 private:
  int64_t count_;
  int64_t start_;
  int64_t stride_;
};

struct Access {
  uintptr_t address;
  size_t bytes;
};

// No access crosses a sector, as each is aligned to its size.
int64_t count_distinct(const std::vector<Access>& request, uintptr_t unit) {
  std::vector<uintptr_t> units(request.size());
  std::ranges::transform(request, units.begin(), [&](Access one) { return one.address / unit; });
  std::ranges::sort(units);
  return std::unique(units.begin(), units.end()) - units.begin();
}

}  // namespace

class detail::TrafficCounter {
 public:
  TrafficCounter() { traffic_counter = this; }
  TrafficCounter(const TrafficCounter&) = delete;
  TrafficCounter& operator=(const TrafficCounter&) = delete;
  ~TrafficCounter() { traffic_counter = nullptr; }

  HostBlock block;
  KernelTraffic traffic;

  void add(bool store, Access access) {
    (store ? stores_ : loads_)[block.thread].push_back(access);
  }

  void close_block() {
    ++traffic.blocks;
    for (int thread = 0; thread < kBlockSize; ++thread) {
      traffic.busiest_thread = std::max<int64_t>(
          traffic.busiest_thread, std::ssize(loads_[thread]) + std::ssize(stores_[thread]));
    }
    settle(loads_, traffic.loads);
    settle(stores_, traffic.stores);
  }

 private:
  using ByThread = std::array<std::vector<Access>, kBlockSize>;

  static void settle(ByThread& accesses, Traffic& sums) {
    for (int first = 0; first < kBlockSize; first += kWarpSize) {
      std::vector<std::vector<Access>> requests;
      for (int thread = first; thread < first + kWarpSize; ++thread) {
        requests.resize(std::max(requests.size(), accesses[thread].size()));
        for (size_t n = 0; n < accesses[thread].size(); ++n) {
          if (accesses[thread][n].address != 0) requests[n].push_back(accesses[thread][n]);
        }
        accesses[thread].clear();
      }
      for (const auto& request : requests) {
        sums.requests += request.empty() ? 0 : 1;
        for (const Access access : request) sums.bytes += static_cast<int64_t>(access.bytes);
        sums.sectors += count_distinct(request, kSectorBytes);
        sums.lines += count_distinct(request, kLineBytes);
      }
    }
  }

  ByThread loads_;
  ByThread stores_;
};

detail::TrafficCounter* detail::traffic_counter = nullptr;

void detail::count_access(bool store, const void* address, size_t bytes) {
  traffic_counter->add(store, {reinterpret_cast<uintptr_t>(address), bytes});
}

KernelTraffic count_traffic(const std::function<void()>& operation) {
  detail::TrafficCounter counter;
  operation();
  return counter.traffic;
}

void detail::run_threads(int64_t count,
                         const std::function<void(const int64_t*, const int64_t*)>& body) {
  const Order order(count, next_launch());
  parallel_ranges(count, kBlockSize, kHostThreads, [&](int64_t begin, int64_t end) {
    std::array<int64_t, kBlockSize> indices;
    for (int64_t i = begin; i < end; ++i) indices[i - begin] = order[i];
    body(indices.data(), indices.data() + (end - begin));
  });
}

void detail::run_blocks(int64_t count, const std::function<void(int64_t, HostBlock&)>& body) {
  const Random random = next_launch();
  const Order order(count, random);
  const int threads = traffic_counter != nullptr ? 1 : kHostThreads;
  parallel_ranges(count, kBlocksPerTask, threads, [&](int64_t begin, int64_t end) {
    HostBlock own;
    HostBlock& block = traffic_counter != nullptr ? traffic_counter->block : own;
    for (int64_t i = begin; i < end; ++i) {
      block = {.shuffle = static_cast<int>(random.below(kBlockSize, 2 + i))};
      body(order[i], block);
      if (traffic_counter != nullptr) traffic_counter->close_block();
    }
  });
}

void detail::fail_kernel(const char* fault) {
  std::fprintf(stderr, "Stoker: a kernel has %s\n", fault);
  std::abort();
}

}  // namespace stoker
