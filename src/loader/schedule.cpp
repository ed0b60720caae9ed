// The schedule of an epoch: the order of its seeds, the rank that takes each, and the batches'
// keys.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/random.h"
#include "stoker/error.h"
#include "stoker/sampling.h"

namespace stoker {
namespace {

enum Purpose : uint64_t { kOrder, kBatches };

Random epoch_random(uint64_t seed, uint64_t epoch, Purpose purpose) {
  return Random(seed).fork(epoch).fork(purpose);
}

}  // namespace

uint64_t batch_key(uint64_t seed, uint64_t epoch, uint64_t index) {
  return epoch_random(seed, epoch, kBatches).bits(index);
}

void shuffle_epoch(uint64_t seed, uint64_t epoch, std::span<int64_t> order) {
  constexpr int64_t kAhead = 32;
  const Random random = epoch_random(seed, epoch, kOrder);
  const int64_t count = std::ssize(order);
  for (int64_t i = 0; i < count; ++i) {  // Fisher and Yates's shuffle, inside out.
    if (i + kAhead < count) __builtin_prefetch(&order[random.below(i + kAhead + 1, i + kAhead)]);
    int64_t& chosen = order[random.below(i + 1, i)];
    order[i] = i;
    std::swap(order[i], chosen);
  }
}

void deal_by_work(std::span<const int64_t> work, std::span<const int64_t> quotas,
                  std::span<int64_t> owners) {
  STOKER_ASSERT(owners.size() == work.size());
  STOKER_ASSERT(std::accumulate(quotas.begin(), quotas.end(), int64_t{0}) == std::ssize(work));
  std::vector<size_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t seed) { return work[seed]; });

  // The heaviest seed that is left goes to the rank with room that has the least work for its
  // quota.
  std::vector<int64_t> room(quotas.begin(), quotas.end());
  std::vector<__int128_t> loads(quotas.size());
  for (const size_t seed : order) {
    int64_t best = -1;
    for (int64_t rank = 0; rank < std::ssize(quotas); ++rank) {
      if (room[rank] > 0 && (best < 0 || loads[rank] * quotas[best] < loads[best] * quotas[rank]))
        best = rank;
    }
    owners[seed] = best;
    --room[best];
    loads[best] += work[seed];
  }
}

}  // namespace stoker
