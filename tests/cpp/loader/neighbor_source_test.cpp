#include <gtest/gtest.h>

#include "loader/random_graph.h"
#include "stoker/device_sampler.h"
#include "stoker/error.h"

namespace stoker {
namespace {

// Copies each list out of an edge set, as a reader of a disk would.
class CopyingSource : public NeighborSource {
 public:
  explicit CopyingSource(EdgeSet whole) : whole_(std::move(whole)) {}

  NeighborLists fetch(std::span<const int64_t> destinations) const override {
    ++fetches;
    const CscView& csc = whole_.csc;
    const uint64_t* const weights = whole_.cumulative_weights;
    const auto copy = std::make_shared<Lists>();
    for (const int64_t node : destinations) {
      for (int64_t e = csc.offsets[node]; e < csc.offsets[node + 1]; ++e) {
        copy->neighbors.push_back(csc.neighbors[e]);
        copy->ids.push_back(csc.edge_ids ? csc.edge_ids[e] : e);
        if (whole_.times != nullptr) copy->times.push_back(whole_.times[e]);
        if (weights != nullptr)
          copy->sums.push_back(copy->sums.back() + weights[e + 1] - weights[e]);
      }
      copy->offsets.push_back(std::ssize(copy->ids));
    }
    copy->repeats.resize(ceil_div(std::ssize(copy->ids), 32));
    const CscView lists{csc.num_sources,      std::ssize(destinations), std::ssize(copy->ids),
                        copy->offsets.data(), copy->neighbors.data(),   copy->ids.data()};
    return {lists, weights != nullptr ? copy->sums.data() : nullptr,
            mark_repeats(lists, copy->repeats, 1) ? copy->repeats.data() : nullptr,
            whole_.times != nullptr ? copy->times.data() : nullptr, copy};
  }

  mutable int fetches = 0;

 private:
  struct Lists {
    Values offsets{0};
    Values neighbors;
    Values ids;
    Values times;
    std::vector<uint64_t> sums{0};
    std::vector<uint32_t> repeats;
  };
  EdgeSet whole_;
};

TEST(NeighborSource, GivesTheSamplesOfTheWholeGraphAtOneFetchPerHop) {
  for (uint64_t seed = 0; seed < 250; ++seed) {
    RandomGraph graph(seed);
    SamplingPlan plan = graph.plan;
    std::deque<CopyingSource> sources;
    for (EdgeSet& set : plan.edge_sets) {
      set.neighbors = &sources.emplace_back(set);
      set.csc = {set.csc.num_sources, set.csc.num_destinations};
      set.cumulative_weights = nullptr;
      set.repeats = nullptr;
      set.times = nullptr;
    }
    const Request request = graph.request();
    ASSERT_EQ(contents_of(Sampler(plan).sample(request)),
              contents_of(Sampler(graph.plan).sample(request)))
        << "graph " << seed;
    EXPECT_EQ(sources[0].fetches, plan.hops + plan.induced);
    EXPECT_THROW(DeviceSampler(plan, Stream{}), InputError);
  }
}

}  // namespace
}  // namespace stoker
