#include "graph/synthetic.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <utility>

#include "core/threads.h"
#include "stoker/error.h"

namespace stoker {
namespace {

enum Purpose : uint8_t { kIds, kPlaces, kPairings, kCentroids, kNoise };

constexpr int64_t kNodesPerTask = 1024;

// The index of the last run whose `key` is at most `value`. It has no branch to mispredict, so
// searches for consecutive edges overlap.
template <class Run>
size_t find_run(const std::vector<Run>& runs, int64_t Run::*key, int64_t value) {
  size_t found = 0;
  for (size_t left = runs.size(); left > 1; left -= left / 2) {
    found += runs[found + left / 2].*key <= value ? left / 2 : 0;
  }
  return found;
}

// Nearly normal, with variance 1: the sum of four uniform 16-bit numbers.
float noise_from(uint64_t bits) {
  const uint64_t pairs = (bits & 0x0000ffff0000ffff) + (bits >> 16 & 0x0000ffff0000ffff);
  const auto sum = static_cast<int32_t>(pairs + (pairs >> 32));
  return static_cast<float>(sum - 2 * 65535) * (1.7320508F / 65536);
}

const SyntheticShape& checked(const SyntheticShape& shape) {
  if (shape.num_classes < 2 || shape.num_nodes < shape.num_classes ||
      shape.num_nodes > std::numeric_limits<int32_t>::max()) {
    throw InputError(concat("a synthetic graph of ", shape.num_classes, " classes cannot have ",
                            shape.num_nodes, " nodes"));
  }
  STOKER_ASSERT(shape.num_features > 0 && shape.median_degree > 0 && shape.max_degree > 0);
  STOKER_ASSERT(shape.homophily * shape.num_classes >= 1 && shape.homophily <= 1);
  return shape;
}

}  // namespace

int64_t SyntheticGraph::Pool::stub_of(int64_t rank, size_t run) const {
  return runs[run].first_stub + (rank / stride - runs[run].first_member) * runs[run].stubs_each;
}

int64_t SyntheticGraph::Pool::partner_of(int64_t stub) const {
  const int64_t place = pairing(stub) ^ 1;
  return place < runs.back().first_stub ? pairing.inverse(place)
                                        : stub;  // An odd one is left over.
}

int64_t SyntheticGraph::Pool::owner_of(int64_t stub) const {
  const Run& run = runs[find_run(runs, &Run::first_stub, stub)];
  return first_rank + (run.first_member + (stub - run.first_stub) / run.stubs_each) * stride;
}

SyntheticGraph::SyntheticGraph(const SyntheticShape& shape, uint64_t seed)
    : shape_(checked(shape)),
      random_(seed),
      runs_(heavy_tailed_degrees(shape.num_nodes, shape.num_edges, shape.median_degree,
                                 shape.max_degree)),
      id_of_rank_(shape.num_nodes, random_.fork(kIds)),
      centroids_(shape.num_classes * shape.num_features) {
  for (int64_t index = 0; index <= shape.num_classes; ++index) pools_.push_back(make_pool(index));
  const auto step = static_cast<float>(shape.signal / std::sqrt(shape.num_features));
  const Random signs = random_.fork(kCentroids);
  for (size_t i = 0; i < centroids_.size(); ++i) centroids_[i] = signs.below(2, i) ? step : -step;
}

SyntheticGraph::Pool SyntheticGraph::make_pool(int64_t index) const {
  const bool common = index == shape_.num_classes;
  const int64_t first_rank = common ? 0 : index;
  const int64_t stride = common ? 1 : shape_.num_classes;
  std::vector<Pool::Run> runs;
  Pool::Run last{};
  for (const auto [rank, degree] : runs_) {
    const int64_t member = (rank - first_rank + stride - 1) / stride;
    last = {last.first_stub + (member - last.first_member) * last.stubs_each, member,
            common ? degree - stubs_in_class(degree) : stubs_in_class(degree)};
    runs.push_back(last);
  }
  return {first_rank, stride, std::move(runs),
          Permutation(last.first_stub, random_.fork(kPairings).fork(index))};
}

int64_t SyntheticGraph::stubs_in_class(int64_t degree) const {
  const double by_chance = 1.0 / shape_.num_classes;  // In the common pool.
  return std::llround(degree * (shape_.homophily - by_chance) / (1 - by_chance));
}

size_t SyntheticGraph::run_of(int64_t rank) const {
  return find_run(runs_, &DegreeRun::first_rank, rank);
}

void SyntheticGraph::check_range(int64_t first, size_t count) const {
  STOKER_ASSERT(first >= 0 && std::cmp_less_equal(first + count, shape_.num_nodes));
}

void SyntheticGraph::degrees(int64_t first, std::span<int64_t> out) const {
  check_range(first, out.size());
  for (int64_t& degree : out) degree = runs_[run_of(id_of_rank_.inverse(first++))].degree;
}

void SyntheticGraph::labels(int64_t first, std::span<int64_t> out) const {
  check_range(first, out.size());
  for (int64_t& label : out) label = class_of(id_of_rank_.inverse(first++));
}

void SyntheticGraph::places(int64_t first, std::span<int64_t> out) const {
  check_range(first, out.size());
  const Permutation place_of(shape_.num_nodes, random_.fork(kPlaces));
  for (int64_t& place : out) place = place_of(first++);
}

void SyntheticGraph::neighbors(int64_t first, std::span<const int64_t> offsets,
                               std::span<int32_t> out, int threads) const {
  check_range(first, offsets.size() - 1);
  STOKER_ASSERT(offsets.back() - offsets.front() == std::ssize(out));
  parallel_ranges(std::ssize(offsets) - 1, kNodesPerTask, threads, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> found;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t rank = id_of_rank_.inverse(first + i);
      const size_t run = run_of(rank);
      STOKER_ASSERT(offsets[i + 1] - offsets[i] == runs_[run].degree);
      int32_t* next = out.data() + (offsets[i] - offsets.front());
      for (const Pool* pool : {&pools_[class_of(rank)], &pools_.back()}) {
        // Short loops keep several edges in flight, where one long chain would leave the core idle.
        found.resize(pool->runs[run].stubs_each);
        int64_t stub = pool->stub_of(rank, run);
        for (int64_t& partner : found) partner = pool->partner_of(stub++);
        for (int64_t& partner : found) partner = pool->owner_of(partner);
        for (const int64_t owner : found) *next++ = static_cast<int32_t>(id_of_rank_(owner));
      }
    }
  });
}

void SyntheticGraph::features(int64_t first, std::span<float> out, int threads) const {
  const int64_t width = shape_.num_features;
  check_range(first, out.size() / width);
  const Random noise = random_.fork(kNoise);
  parallel_ranges(std::ssize(out) / width, kNodesPerTask, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* centroid = &centroids_[class_of(id_of_rank_.inverse(first + i)) * width];
      for (int64_t j = 0; j < width; ++j) {
        out[i * width + j] = centroid[j] + noise_from(noise.bits((first + i) * width + j));
      }
    }
  });
}

}  // namespace stoker
