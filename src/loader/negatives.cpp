#include "stoker/negatives.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "core/random.h"
#include "core/search.h"
#include "kernels/common/expansion.h"
#include "kernels/common/neighbors.h"
#include "stoker/error.h"

namespace stoker {
namespace {

// The sampler forks the same key by small numbers.
constexpr uint64_t kNegativesFork = UINT64_MAX;
constexpr int64_t kMostDraws = 1 << 16;

// Those that negative `index` may have.
Candidates present(Candidates all, std::span<const int64_t> times, size_t index) {
  if (all.times == nullptr) return all;
  STOKER_ASSERT(!times.empty());
  all.count = last_not_above(all.times, all.count, times[index % times.size()]) + 1;
  return all;
}

int64_t draw(const Candidates& from, Random random, uint64_t counter) {
  const uint64_t* const starts = from.cumulative_weights;
  const int64_t index =
      starts == nullptr ? random.below(from.count, counter)
                        : last_not_above(starts, from.count,
                                         multiply_high(random.bits(counter), starts[from.count]));
  return from.nodes ? from.nodes[index] : index;
}

std::pair<int64_t, int64_t> draw_negative(const NegativePlan& plan, uint64_t key, size_t index,
                                          std::optional<int64_t> given,
                                          std::span<const int64_t> times) {
  const Random random = Random(key).fork(kNegativesFork).fork(index);
  STOKER_ASSERT(plan.destinations.count > 0 && (given || plan.sources.count > 0));
  const Candidates sources = present(plan.sources, times, index);
  const Candidates destinations = present(plan.destinations, times, index);
  const Exclusions pairs{plan.rejected_pairs.data(), std::ssize(plan.rejected_pairs) / 2};
  for (int64_t attempt = 0; attempt < kMostDraws; ++attempt) {
    const int64_t source = given ? *given : draw(sources, random, 2 * attempt);
    const int64_t destination = draw(destinations, random, 2 * attempt + 1);
    const auto rejects = [&](const CscView& csc) { return has_edge(csc, source, destination); };
    if (!pairs.contain(destination, source) && std::ranges::none_of(plan.rejected, rejects)) {
      return {source, destination};
    }
  }
  throw InputError(
      concat("all ", kMostDraws, " negatives drawn", given ? concat(" for node ", *given) : "",
             " were real edges; leave such inputs out, or set strict_negatives=False"));
}

}  // namespace

bool has_edge(const CscView& csc, int64_t source, int64_t destination) {
  STOKER_ASSERT(in_range(destination, csc.num_destinations));
  // Damaged offsets read as no edges here. The sampler reports them when it expands the node.
  const Neighborhood edges = edges_in_row(csc, destination);
  return edges.degree > 0 && csc.neighbors.visit([&]<class Id>(const Id* neighbors) {
    const Id* const first = neighbors + edges.begin;
    return std::count(first, first + edges.degree, static_cast<Id>(source)) > 0;  // It vectorises.
  });
}

void draw_pairs(const NegativePlan& plan, uint64_t key, std::span<int64_t> sources,
                std::span<int64_t> destinations, std::span<const int64_t> times) {
  STOKER_ASSERT(sources.size() == destinations.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    std::tie(sources[i], destinations[i]) = draw_negative(plan, key, i, std::nullopt, times);
  }
}

void draw_destinations(const NegativePlan& plan, uint64_t key, std::span<const int64_t> sources,
                       std::span<int64_t> destinations, std::span<const int64_t> times) {
  STOKER_ASSERT(!sources.empty() || destinations.empty());
  for (size_t i = 0; i < destinations.size(); ++i) {
    destinations[i] = draw_negative(plan, key, i, sources[i % sources.size()], times).second;
  }
}

}  // namespace stoker
