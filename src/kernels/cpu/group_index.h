// De-duplication where each seed has a subgraph of its own. A group's keys come in runs, so it has
// a small hash table to itself, which stays in L1 for as long as a run lasts.
#pragma once

#include <span>
#include <vector>

#include "core/scratch.h"
#include "kernels/common/node_keys.h"

namespace stoker {

class GroupIndex {
 public:
  explicit GroupIndex(NodeKeys form) : form_(form) {}

  void clear();

  // Replaces each key with its position in `list`, appending those that are not there.
  void insert(std::span<int64_t> keys, Scratch<int64_t>& list);

  // Replaces each key with its position in `list`, or -1.
  void find(std::span<int64_t> keys, const Scratch<int64_t>& list);

 private:
  // A range of `entries_`, at most half full. An entry is a position plus one, or 0 if free.
  struct Table {
    int64_t first = 0;
    int bits = 0;  // Of a slot's number.
    uint32_t count = 0;
  };

  // The table of this key's group, with room for `more` keys.
  Table& table_for(int64_t key, int64_t more, const int64_t* list);

  NodeKeys form_;
  std::vector<Table> tables_;
  std::vector<uint32_t> entries_;
};

}  // namespace stoker
