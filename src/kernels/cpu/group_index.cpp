#include "kernels/cpu/group_index.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace stoker {
namespace {

// A collision is a mispredicted branch, which costs more than clearing several slots.
constexpr uint64_t kSlotsPerKey = 4;

struct Table {
  explicit Table(std::span<uint64_t> all) : slots(all.data()), mask(all.size() - 1) {}

  // The slot of a node, given as the high half of a word, or the free one where it belongs.
  uint64_t& slot_of(uint64_t node) const {
    for (uint64_t at = (node >> 32) * 0x9e3779b97f4a7c15U >> 32;; ++at) {
      uint64_t& slot = slots[at & mask];
      // Only a collision branches: whether a key is new cannot be predicted.
      if (std::min(slot, (slot ^ node) >> 32) == 0) [[likely]]
        return slot;
    }
  }

  uint64_t* slots;
  uint64_t mask;
};

// Within a group, the bits of it that this keeps are the same for all.
uint64_t node_word(int64_t key) {
  return static_cast<uint64_t>(key) << 32;
}

}  // namespace

void GroupIndex::clear() {
  groups_.clear();
  runs_.clear();
  current_ = -1;
  inserted_ = entered_again_ = 0;
}

void GroupIndex::turn_to(int64_t group, int64_t more, const int64_t* list) {
  if (group >= std::ssize(groups_)) groups_.resize(group + 1);
  const int64_t most = groups_[group].count + more;
  if (std::exchange(current_, group) == group && 2 * most <= std::ssize(slots_)) return;
  slots_.assign(std::min<uint64_t>(std::bit_ceil(kSlotsPerKey * most), kMostNodes), 0);
  const Table table(slots_);
  for (int64_t run = groups_[group].last_run; run >= 0; run = runs_[run].previous) {
    for (uint32_t at = runs_[run].begin, end = runs_[run].end; at < end; ++at) {
      table.slot_of(node_word(list[at])) = node_word(list[at]) | (at + 1);
    }
  }
  entered_again_ += groups_[group].count;
}

void GroupIndex::insert(std::span<int64_t> keys, Scratch<int64_t>& list) {
  auto count = static_cast<uint32_t>(list.size());
  list.extend(std::ssize(keys));
  int64_t* const known = list.data();
  for (auto begin = keys.begin(); begin != keys.end();) {
    const int64_t group = form_.group_of(*begin);
    const auto end = std::find_if(begin, keys.end(), [group, form = form_](int64_t key) {
      return form.group_of(key) != group;
    });
    turn_to(group, end - begin, known);
    const Table table(slots_);
    const uint32_t before = count;
    for (int64_t& key : std::span(std::exchange(begin, end), end)) {
      const uint64_t node = node_word(key);
      uint64_t& slot = table.slot_of(node);
      const uint64_t held = slot, is_new = held == 0;
      known[count] = key;
      count += is_new;
      const uint64_t entry = held | ((node | count) & -is_new);
      slot = entry;
      key = static_cast<uint32_t>(entry) - 1;
    }
    if (count == before) continue;
    runs_.push_back({before, count, std::exchange(groups_[group].last_run, std::ssize(runs_))});
    groups_[group].count += count - before;
  }
  list.resize(count);
  inserted_ += std::ssize(keys);
}

}  // namespace stoker
