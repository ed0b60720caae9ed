// What warps ask of memory, at the shapes of a GraphSAGE and a GAT on ogbn-products. A sector that
// is asked for and not used is bandwidth lost, so the counts are held to the least possible.
#include <gtest/gtest.h>

#include <memory>
#include <numeric>
#include <vector>

#include "kernels/common/activation.h"
#include "kernels/common/aggregate.h"
#include "kernels/cuda/packs.cuh"
#include "stoker/table.h"

namespace stoker::layers {
namespace {

constexpr int64_t kRows = 64, kDegree = 8, kEdges = kRows * kDegree;

class TrafficOf : public testing::Test {
 protected:
  // Zeros, aligned as a GPU's allocations are.
  template <class T = std::byte>
  T* allocate(int64_t count) {
    auto& lines = arrays_.emplace_back(ceil_div(count * sizeof(T), kLineBytes));
    return reinterpret_cast<T*>(lines.data());
  }

  MutableRows matrix(Dtype dtype, int64_t heads, int64_t width) {
    return {allocate<float>(kRows * heads * width), dtype, kRows, heads, width, heads * width};
  }

  Rows input(int64_t heads, int64_t width) {
    return {allocate<BFloat16>(kRows * heads * width),
            Dtype::kBFloat16,
            kRows,
            heads,
            width,
            heads * width};
  }

  int64_t* scattered_ids(int64_t count) {
    auto* const ids = allocate<int64_t>(count);
    for (int64_t i = 0; i < count; ++i) ids[i] = i * 37 % kRows;
    return ids;
  }

  SortedEdges edges(int64_t targets = kRows, int64_t degree = kDegree) {
    auto* const offsets = allocate<int64_t>(targets + 1);
    for (int64_t i = 0; i <= targets; ++i) offsets[i] = i * degree;
    return {offsets, scattered_ids(targets * degree), targets, targets * degree};
  }

  static void expect_whole_sectors(Traffic traffic, int64_t bytes, int64_t requests) {
    EXPECT_EQ(traffic.sectors, bytes / kSectorBytes);
    EXPECT_EQ(traffic.requests, requests);
  }

 private:
  struct alignas(kLineBytes) Line {
    std::byte bytes[kLineBytes];
  };

  std::vector<std::vector<Line>> arrays_;
};

TEST_F(TrafficOf, AWarpIsCountedByTheSectorsThatItTouches) {
  const float* const array = allocate<float>(kWarpSize * kWarpSize);
  const auto loads = [&](int stride) {
    return count_traffic([&] {
             for_each_group(Stream{}, 1, Lanes::covering(kWarpSize),
                            [&](const Group& warp, int64_t) {
                              warp.each([&](int lane) { load_one(array, lane * stride); });
                            });
           })
        .loads;
  };
  EXPECT_EQ(loads(0).sectors, 1);
  EXPECT_EQ(loads(1).sectors, 4);
  EXPECT_EQ(loads(1).lines, 1);
  EXPECT_EQ(loads(32).sectors, 32);
  EXPECT_EQ(loads(32).requests, 1);
}

TEST_F(TrafficOf, AggregationIsOneRequestForEachRow) {
  const Aggregation op{input(1, 256), edges(), nullptr, 1, true, matrix(Dtype::kBFloat16, 1, 256)};
  const KernelTraffic traffic = count_traffic([&] { aggregate(Stream{}, op); });
  expect_whole_sectors(traffic.loads, kEdges * (512 + sizeof(int64_t)), kEdges + kRows);
  expect_whole_sectors(traffic.stores, kRows * 512, kRows);
}

TEST_F(TrafficOf, FourHeadsIsOneReadOfTheRowThatTheyShare) {
  const Aggregation op{input(1, 128),
                       edges(),
                       allocate<float>(kEdges * 4),
                       4,
                       false,
                       matrix(Dtype::kBFloat16, 4, 128)};
  const KernelTraffic traffic = count_traffic([&] { aggregate(Stream{}, op); });
  expect_whole_sectors(traffic.loads, kEdges * (256 + sizeof(int64_t) + 4 * sizeof(float)),
                       kEdges + 2 * kRows);
}

TEST_F(TrafficOf, AHubIsSharedByManyThreads) {
  constexpr int64_t kHub = 8192;
  const Aggregation op{
      input(1, 64), edges(1, kHub), nullptr, 1, true, matrix(Dtype::kBFloat16, 1, 64)};
  const KernelTraffic traffic = count_traffic([&] { aggregate(Stream{}, op); });
  EXPECT_EQ(traffic.loads.sectors * kSectorBytes, traffic.loads.bytes);
  EXPECT_LT(traffic.busiest_thread, kHub / 50);
}

TEST_F(TrafficOf, ScatterFillsEverySectorThatItAddsTo) {
  const Scatter op{
      input(1, 256), edges(), nullptr, 1, true, false, matrix(Dtype::kFloat32, 1, 256)};
  const KernelTraffic traffic = count_traffic([&] { scatter(Stream{}, op); });
  expect_whole_sectors(traffic.stores, kEdges * 1024, kEdges * 1024 / kLineBytes);
}

TEST_F(TrafficOf, EdgeProductsIsOneRequestForEachEnd) {
  const EdgeProducts op{input(4, 64),
                        input(4, 64),
                        scattered_ids(kEdges),
                        scattered_ids(kEdges),
                        kEdges,
                        4,
                        allocate<float>(kEdges * 4)};
  const KernelTraffic traffic = count_traffic([&] { edge_products(Stream{}, op); });
  expect_whole_sectors(traffic.loads, kEdges * 2 * 512, kEdges * 2);
  EXPECT_EQ(traffic.stores.requests, kEdges);
}

TEST_F(TrafficOf, ActivationIsSixteenBytesALane) {
  const Rows x = input(1, 256);
  void* const out = allocate(kRows * 512);
  const KernelTraffic traffic = count_traffic([&] {
    activate(Stream{}, {x, nullptr, true, Dropout(0), nullptr, 0, out});
    activate_backward(Stream{}, {x, out, Dropout(0), out});
  });
  expect_whole_sectors(traffic.loads, 3 * kRows * 512, 3 * kRows);
  expect_whole_sectors(traffic.stores, 2 * kRows * 512, 2 * kRows);
}

TEST_F(TrafficOf, AGatherAsksForEachLineOfARowOnce) {
  for (const int64_t bytes : {8, 48, 200, 400, 512, 2408}) {
    // Rows lie far enough apart to share no line, and start anywhere within one.
    const int64_t stride = bytes + 2 * kLineBytes;
    const TableView table{.num_rows = kRows,
                          .width = bytes,
                          .stride = stride,
                          .data = allocate(kRows * stride),
                          .in_host_memory = true};
    const std::span ids(scattered_ids(kRows), kRows);
    int64_t lines = 0, sectors = 0;
    for (const int64_t id : ids) {
      lines += ceil_div(id * stride + bytes, kLineBytes) - id * stride / kLineBytes;
      sectors += ceil_div(id * stride + bytes, kSectorBytes) - id * stride / kSectorBytes;
    }
    const Destination out{allocate(kRows * bytes), Encoding::kBytes};
    const Traffic loads = count_traffic([&] { gather(Stream{}, table, ids, out); }).loads;
    EXPECT_EQ(loads.lines, lines) << bytes;
    EXPECT_EQ(loads.sectors, sectors) << bytes;
  }
}

TEST_F(TrafficOf, AGatherOverTheBusKeepsToAFewBlocks) {
  constexpr int64_t kIds = 40000;
  TableView table{.num_rows = kRows, .width = 8, .stride = 8, .data = allocate(kRows * 8)};
  const std::span ids(scattered_ids(kIds), kIds);
  const Destination out{allocate(kIds * 8), Encoding::kBytes};
  const auto count = [&] { return count_traffic([&] { gather(Stream{}, table, ids, out); }); };
  EXPECT_EQ(count().blocks, ceil_div(kIds, kBlockSize));
  table.in_host_memory = true;
  const KernelTraffic capped = count();
  EXPECT_EQ(capped.blocks, 64);
  EXPECT_EQ(capped.stores.bytes, kIds * 8);
}

}  // namespace
}  // namespace stoker::layers
