#include <algorithm>
#include <utility>

#include "kernels/cpu/expand.h"
#include "loader/plan.h"
#include "stoker/error.h"
#include "stoker/neighbor_source.h"

namespace stoker {
namespace {

class ResidentSource final : public NeighborSource {
 public:
  explicit ResidentSource(SamplingPlan plan) : plan_(std::move(plan)) {}

  void draw(const Hop& hop, const Take& take) override {
    check_hop(plan_, hop);
    for (size_t set = 0; set < hop.frontiers.size(); ++set) {
      const Frontier& frontier = hop.frontiers[set];
      const Expansion expansion = expansion_of(plan_, hop.key, hop.round, set);
      const int64_t tile = Expander::tile_size(expansion.draw);
      for (int64_t first = 0; first < frontier.size(); first += tile) {
        const int64_t last = std::min(first + tile, frontier.size());
        edges_.resize(0);
        if (!expander_.draw(expansion, plan_.edge_sets[set].csc, frontier, first, last, edges_)) {
          throw_too_large();
        }
        counts_.assign(last - first, 0);
        for (const int64_t place : edges_.destinations.from(0)) ++counts_[place - first];
        take({set, first, counts_, edges_.sources.from(0), edges_.ids.from(0)});
      }
    }
  }

 private:
  const SamplingPlan plan_;
  const std::shared_ptr<BufferPool> pool_ = BufferPool::create();
  EdgeList edges_{*pool_};
  std::vector<int64_t> counts_;
  Expander expander_;
};

}  // namespace

std::unique_ptr<NeighborSource> resident_source(SamplingPlan plan) {
  return std::make_unique<ResidentSource>(std::move(plan));
}

}  // namespace stoker
