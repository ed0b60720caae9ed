#include "kernels/cpu/group_index.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace stoker {
namespace {

// A collision is a mispredicted branch, which costs more than clearing several slots.
constexpr uint64_t kSlotsPerKey = 4;

// A table holds one group's keys. `place` returns a key's position, which for a new one is `next`.
// Whether a key is new cannot be predicted, so neither table branches on that.

// A slot is a node's id above its position plus one, or 0 if free.
struct HashTable {
  uint32_t place(int64_t key, uint32_t next) const {
    // Within a group, the bits of the key that this keeps tell its nodes apart.
    const uint64_t node = static_cast<uint64_t>(key) << 32;
    for (uint64_t at = (node >> 32) * 0x9e3779b97f4a7c15U >> 32;; ++at) {
      uint64_t& slot = slots[at & mask];
      const uint64_t held = slot;
      if (std::min(held, (held ^ node) >> 32) == 0) [[likely]] {
        slot = held | ((node | (next + 1)) & -static_cast<uint64_t>(held == 0));
        return static_cast<uint32_t>(slot) - 1;
      }
    }
  }

  uint64_t* slots;
  uint64_t mask;
};

// Each node has a slot, which is `base` plus its position, or less than `base` if free.
struct DirectTable {
  uint32_t place(int64_t key, uint32_t next) const {
    uint64_t& slot = slots[form.node_of(key)];
    const uint64_t position = std::min<uint64_t>(slot - base, next);  // A free one wraps round.
    slot = base + position;
    return static_cast<uint32_t>(position);
  }

  uint64_t* slots;
  uint64_t base;
  NodeKeys form;
};

}  // namespace

GroupIndex::GroupIndex(int64_t num_nodes, NodeKeys form) : form_(form), num_nodes_(num_nodes) {}

void GroupIndex::clear() {
  groups_.clear();
  runs_.clear();
  current_ = -1;
  inserted_ = entered_again_ = 0;
}

template <class Visitor>
void GroupIndex::with_table(Visitor visitor) {
  if (is_direct()) return visitor(DirectTable{slots_.data(), base_, form_});
  visitor(HashTable{slots_.data(), slots_.size() - 1});
}

void GroupIndex::turn_to(int64_t group, int64_t more, const int64_t* list) {
  if (group >= std::ssize(groups_)) groups_.resize(group + 1);
  const int64_t most = groups_[group].count + more;
  const bool has_room = is_direct() || 2 * most <= std::ssize(slots_);
  if (std::exchange(current_, group) == group && has_room) return;
  if (is_direct()) {
    slots_.resize(num_nodes_);  // Not before, as samples may never reach this node set.
    base_ = above_all_;
  } else {
    slots_.assign(std::min<uint64_t>(std::bit_ceil(kSlotsPerKey * most), kMostNodes), 0);
  }
  with_table([&](const auto table) {
    for (int64_t run = groups_[group].last_run; run >= 0; run = runs_[run].previous) {
      for (uint32_t at = runs_[run].begin, end = runs_[run].end; at < end; ++at) {
        table.place(list[at], at);
      }
    }
  });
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
    const uint32_t before = count;
    with_table([&](const auto table) {
      for (int64_t& key : std::span(std::exchange(begin, end), end)) {
        known[count] = key;
        key = table.place(key, count);
        count += key == count ? 1 : 0;
      }
    });
    above_all_ = base_ + count;
    if (count == before) continue;
    runs_.push_back({before, count, std::exchange(groups_[group].last_run, std::ssize(runs_))});
    groups_[group].count += count - before;
  }
  list.resize(count);
  inserted_ += std::ssize(keys);
}

}  // namespace stoker
