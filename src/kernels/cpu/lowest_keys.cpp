#include "kernels/cpu/lowest_keys.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "kernels/cpu/simd.h"

namespace stoker {
namespace {

constexpr int64_t kBlock = 16;
constexpr int64_t kFewKeys = 64;

// Of a few keys, counting the lower ones beats sorting, as no branch depends on them.
void write_lowest(std::span<uint64_t> keys, int64_t count, int64_t begin, int64_t* positions) {
  if (std::ssize(keys) > kFewKeys) {
    std::ranges::partial_sort(keys, keys.begin() + count);
    for (int64_t j = 0; j < count; ++j) positions[j] = begin + Labor::edge_of(keys[j]);
    return;
  }
  const int64_t padded = round_up(std::ssize(keys), kBlock);
  std::fill_n(keys.data() + keys.size(), kBlock, UINT64_MAX);
  uint64_t sorted[kFewKeys];
  for (const uint64_t key : keys) {
    int64_t rank = 0;
    for (int64_t first = 0; first < padded; first += kBlock) {
#pragma omp simd reduction(+ : rank)
      for (int64_t i = 0; i < kBlock; ++i)
        rank += static_cast<int64_t>(keys.data()[first + i] < key);
    }
    sorted[rank] = key;
  }
  for (int64_t j = 0; j < count; ++j) positions[j] = begin + Labor::edge_of(sorted[j]);
}

// Gives each parallel edge after the first a ticket of its own.
void redraw_repeats(const Labor& policy, Neighborhood around, Random random, uint32_t* tickets) {
  const int64_t end = around.begin + around.degree;
  for (int64_t word = around.begin / 32; word * 32 < end; ++word) {
    for (uint32_t bits = policy.repeats[word]; bits != 0; bits &= bits - 1) {
      const int64_t j = word * 32 + std::countr_zero(bits) - around.begin;
      if (in_range(j, around.degree)) tickets[j] = Labor::own_ticket(random, j);
    }
  }
}

}  // namespace

void LowestKeys::pick(const Labor& policy, Ids sources, Neighborhood around, Random random,
                      int64_t* positions) {
  const int64_t degree = around.degree, fanout = policy.fanout;
  if (std::ssize(tickets_) < degree + kBlock) {
    tickets_.resize(degree + kBlock);
    keys_.resize(degree + kBlock);
  }
  uint32_t* const tickets = tickets_.data();
  uint64_t* const keys = keys_.data();
  simd::widest([&](auto /*vector*/) {
    sources.visit([&, policy](const auto* ids) {
#pragma omp simd
      for (int64_t j = 0; j < degree; ++j) tickets[j] = policy.ticket(ids[around.begin + j]);
    });
    if (policy.repeats != nullptr) redraw_repeats(policy, around, random, tickets);

    // Tickets are uniform, so it is known about where the lowest end. Too low a guess is doubled.
    const auto wanted = static_cast<float>(fanout);
    float share = (wanted + 2 * std::sqrt(wanted) + 1) / static_cast<float>(degree);
    int64_t count = 0;
    for (; count < fanout; share *= 2) {
      const uint32_t bound = share < 1 ? static_cast<uint32_t>(share * 0x1p32F) : UINT32_MAX;
      count = 0;
      for (int64_t j = 0; j < degree; ++j) {
        keys[count] = j;
        count += static_cast<int64_t>(tickets[j] <= bound);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      keys[i] = Labor::key_of(tickets[keys[i]], static_cast<int64_t>(keys[i]));
    }
    write_lowest({keys, keys + count}, fanout, around.begin, positions);
  });
}

}  // namespace stoker
