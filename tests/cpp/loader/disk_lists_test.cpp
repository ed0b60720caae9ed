#include "stoker/disk_lists.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#include "loader/random_graph.h"
#include "stoker/error.h"

namespace stoker {
namespace {

// A plan's per-edge arrays, one after another in a file.
class Files {
 public:
  explicit Files(const SamplingPlan& plan) : plan_(plan) {
    for (const EdgeSet& set : plan.edge_sets) {
      const int64_t count = set.csc.num_edges;
      const auto ids = [&](Ids values) {
        return values.visit([&](const auto* data) { return write(data, count); });
      };
      lists_.push_back(
          {{ids(set.csc.neighbors), ids(set.csc.edge_ids), write(set.cumulative_weights, count + 1),
            write(set.repeats, ceil_div(count, 32)), write(set.times, count)}});
    }
  }
  ~Files() { close(file_); }

  void cache(
      int64_t bytes, std::mt19937& random, const ListCache::Poll& poll = [] {}) {
    for (size_t set = 0; set < lists_.size(); ++set) {
      const CscView& csc = plan_.edge_sets[set].csc;
      std::vector<uint16_t> visits(csc.num_destinations);
      for (uint16_t& count : visits) count = random() % 4;
      const ListCache& cache = caches_.emplace_back(csc, lists_[set].files, visits, bytes, poll);
      EXPECT_LE(cache.bytes(), bytes + 64);  // Even an empty one has its index.
      lists_[set].cache = &cache;
    }
  }

  // It has only the offsets.
  SamplingPlan plan() const {
    SamplingPlan plan = plan_;
    for (EdgeSet& set : plan.edge_sets) {
      set = {set.source, set.destination, set.csc, set.fanouts};
      set.csc.neighbors = set.csc.edge_ids = {};
    }
    plan.source = [this](const SamplingPlan& own) { return disk_source(own, lists_); };
    return plan;
  }

 private:
  template <class T>
  FileArray write(const T* values, int64_t count) {
    if (values == nullptr) return {};
    const FileArray array{file_, size_, sizeof(T)};
    EXPECT_EQ(pwrite(file_, values, count * sizeof(T), size_), count * array.width);
    size_ += round_up(count * array.width, 8);
    return array;
  }

  SamplingPlan plan_;
  int file_ = memfd_create("lists", 0);
  int64_t size_ = 0;
  std::vector<DiskLists> lists_;
  std::deque<ListCache> caches_;
};

TEST(DiskLists, GiveTheSamplesOfMemoryWhateverIsCached) {
  std::mt19937 random(0);
  for (uint64_t seed = 0; seed < 200; ++seed) {
    RandomGraph graph(seed);
    const Request request = graph.request();
    const auto expected = contents_of(Sampler(graph.plan).sample(request));
    Files files(graph.plan);
    ASSERT_EQ(contents_of(Sampler(files.plan()).sample(request)), expected) << "graph " << seed;
    for (const int64_t bytes : {0, 1500, 100'000}) {
      files.cache(bytes, random);
      ASSERT_EQ(contents_of(Sampler(files.plan()).sample(request)), expected) << "graph " << seed;
    }
  }
}

TEST(DiskListsThreads, ShareFilesAndACache) {
  std::mt19937 random(0);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    RandomGraph graph(seed);
    const Request request = graph.request();
    const auto expected = contents_of(Sampler(graph.plan).sample(request));
    Files files(graph.plan);
    files.cache(1500, random);
    const SamplingPlan plan = files.plan();
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread =
          std::jthread([&] { EXPECT_EQ(contents_of(Sampler(plan).sample(request)), expected); });
    }
  }
}

TEST(DiskLists, ACacheIsGivenUpWhileItIsChosen) {
  struct Interrupt {};
  const Values offsets{0, 2, 1};  // A choice that went on would find them damaged.
  const CscView csc{2, 2, 2, offsets.data()};
  const std::vector<uint16_t> visits(2);
  EXPECT_THROW(ListCache(csc, {}, visits, 100, [] {}), InputError);
  EXPECT_THROW(ListCache(csc, {}, visits, 100, [] { throw Interrupt(); }), Interrupt);
}

TEST(DiskLists, GiveUpOnAStopRequest) {
  const Values offsets{0, 2}, neighbors{0, 0}, seeds{0};
  const EdgeSet edges{.csc = {1, 1, 2, offsets.data(), neighbors.data()}, .fanouts = {1}};
  const Files files({.num_nodes = {1}, .edge_sets = {edges}, .hops = 1});
  std::stop_source stop;
  stop.request_stop();
  EXPECT_THROW(Sampler(files.plan()).sample({.seeds = {seeds}, .stop = stop.get_token()}),
               std::system_error);
}

}  // namespace
}  // namespace stoker
