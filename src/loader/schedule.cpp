// The randomness of an epoch: the order of its seeds and the key of each batch.
#include <utility>

#include "core/random.h"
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

}  // namespace stoker
