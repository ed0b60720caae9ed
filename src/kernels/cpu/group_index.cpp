#include "kernels/cpu/group_index.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace stoker {
namespace {

// The entry of `key`, or the free one where it belongs. `list` is not empty.
uint32_t& entry_of(int64_t key, uint32_t* entries, int bits, const int64_t* list) {
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  for (uint64_t slot = key * 0x9e3779b97f4a7c15U >> (64 - bits);; slot = (slot + 1) & mask) {
    // One branch, which only a collision takes: whether a key is new cannot be predicted.
    const uint32_t entry = entries[slot], taken = entry != 0;
    if (((list[entry - taken] ^ key) & -int64_t{taken}) == 0) [[likely]]
      return entries[slot];
  }
}

}  // namespace

void GroupIndex::clear() {
  tables_.clear();
  entries_.clear();
}

GroupIndex::Table& GroupIndex::table_for(int64_t key, int64_t more, const int64_t* list) {
  const int64_t group = form_.group_of(key);
  if (group >= std::ssize(tables_)) tables_.resize(group + 1);
  Table& table = tables_[group];
  const int bits = std::bit_width(2 * static_cast<uint64_t>(table.count + more) | 1);
  if (bits <= table.bits) return table;

  const Table old = std::exchange(table, {std::ssize(entries_), bits, table.count});
  entries_.resize(entries_.size() + (size_t{1} << bits));
  uint32_t* const kept = entries_.data() + old.first;
  for (uint32_t i = 0, count = 0; count < old.count; ++i) {
    kept[count] = kept[i];
    count += static_cast<uint32_t>(kept[i] != 0);
  }
  for (const uint32_t entry : std::span(kept, old.count)) {
    entry_of(list[entry - 1], &entries_[table.first], bits, list) = entry;
  }
  return table;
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
    Table& table = table_for(*begin, end - begin, known);
    uint32_t* const entries = &entries_[table.first];
    const int bits = table.bits;
    const uint32_t before = count;
    for (int64_t& key : std::span(std::exchange(begin, end), end)) {
      known[count] = key;
      uint32_t& entry = entry_of(key, entries, bits, known);
      const uint32_t is_new = entry == 0;
      count += is_new;
      entry |= count & -is_new;
      key = entry - 1;
    }
    table.count += count - before;
  }
  list.resize(count);
}

void GroupIndex::find(std::span<int64_t> keys, const Scratch<int64_t>& list) {
  for (int64_t& key : keys) {
    const Table& table = table_for(key, 0, list.data());
    key = table.count == 0
              ? -1
              : int64_t{entry_of(key, &entries_[table.first], table.bits, list.data())} - 1;
  }
}

}  // namespace stoker
