#include "kernels/cpu/node_list.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/prefetch.h"
#include "core/random.h"

namespace stoker {
namespace {

constexpr int64_t kAhead = 192;

struct DirectIndex {
  uint32_t* entries;

  const void* home(int64_t key) const { return entries + key; }
  uint32_t& entry(int64_t key) const { return entries[key]; }
};

// Open addressing with linear probing. A slot is free if its entry is from an earlier sample.
struct HashIndex {
  struct [[gnu::packed, gnu::aligned(4)]] Slot {
    uint32_t entry;
    int64_t key;
  };

  std::span<Slot> slots;
  uint32_t base;

  Slot* home(int64_t key) const { return &slots[multiply_high(mix(key), slots.size())]; }

  uint32_t& entry(int64_t key) const {
    Slot* slot = home(key);
    while ((slot->entry >= base) & (slot->key != key)) {
      if (++slot == slots.data() + slots.size()) slot = slots.data();
    }
    slot->key = key;
    return *reinterpret_cast<uint32_t*>(slot);
  }
};

// Calls `body(key, entry)` for each key in order.
template <class Index, class Key, class Body>
void for_each_entry(Index index, std::span<Key> keys, Body body) {
  const int64_t count = std::ssize(keys);
  for (int64_t i = 0; i < std::min(kAhead, count); ++i) prefetch_to_l2(index.home(keys[i]));
  for (int64_t i = 0; i < count; ++i) {
    if (i + kAhead < count) prefetch_to_l2(index.home(keys[i + kAhead]));
    body(keys[i], index.entry(keys[i]));
  }
}

// Gives each key the entry of its first position.
template <class Index>
void enter(Index index, std::span<const int64_t> keys, uint32_t base) {
  uint32_t next = base;
  for_each_entry(index, keys, [&](int64_t /*key*/, uint32_t& entry) {
    if (entry < base) entry = next;
    ++next;
  });
}

}  // namespace

NodeList::NodeList(int64_t num_nodes, BufferPool& pool, NodeKeys form)
    : groups_(form.disjoint() && num_nodes <= GroupIndex::kMostNodes
                  ? std::make_optional<GroupIndex>(num_nodes, form)
                  : std::nullopt),
      direct_(!form.disjoint() && num_nodes <= kMostDirectKeys),
      entries_(direct_ ? num_nodes * 4 : 0),
      keys_(pool) {}

template <class Visitor>
void NodeList::with_index(int64_t count, Visitor visitor) {
  if (direct_) return visitor(DirectIndex{entries_.as<uint32_t>().data()});
  const int64_t most = size() + count;
  if (std::ssize(entries_.as<HashIndex::Slot>()) <= 2 * most) rehash(3 * most + 1);
  visitor(HashIndex{entries_.as<HashIndex::Slot>(), base_});
}

void NodeList::rehash(int64_t slots) {
  entries_ = Buffer(slots * static_cast<int64_t>(sizeof(HashIndex::Slot)));
  enter(HashIndex{entries_.as<HashIndex::Slot>(), base_}, keys(), base_);
}

Buffer NodeList::take() {
  if (!groups_) base_ += static_cast<uint32_t>(size());
  return keys_.take();
}

void NodeList::start(std::span<const int64_t> seeds) {
  if (size() > 0) take();  // An error ended the last sample.
  if (groups_) {
    groups_->clear();
    std::vector<int64_t> copy(seeds.begin(), seeds.end());
    return insert(copy);
  }
  if (base_ > uint32_t{1} << 31) {
    std::memset(entries_.data(), 0, entries_.size());
    base_ = 1;
  }
  with_index(std::ssize(seeds), [&](auto index) {
    std::ranges::copy(seeds, keys_.extend(std::ssize(seeds)));
    enter(index, seeds, base_);
  });
}

void NodeList::insert(std::span<int64_t> keys) {
  if (groups_ && groups_->thrashes()) groups_.reset();
  if (groups_) return groups_->insert(keys, keys_);
  with_index(std::ssize(keys), [&](auto index) {
    const uint32_t base = base_;
    auto count = static_cast<uint32_t>(size());
    keys_.extend(std::ssize(keys));
    int64_t* const list = keys_.data();
    // Whether a key is new cannot be predicted, so nothing here branches on it.
    for_each_entry(index, keys, [&](int64_t& key, uint32_t& entry) {
      const uint32_t is_new = entry < base;
      list[count] = key;
      entry += (base + count - entry) & -is_new;
      key = entry - base;
      count += is_new;
    });
    keys_.resize(count);
  });
}

void NodeList::find(std::span<int64_t> keys) {
  groups_.reset();
  with_index(0, [&](auto index) {
    for_each_entry(index, keys, [&](int64_t& key, uint32_t entry) {
      key = entry < base_ ? kAbsent : int64_t{entry - base_};
    });
  });
}

}  // namespace stoker
