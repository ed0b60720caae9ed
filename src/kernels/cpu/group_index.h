// De-duplication where each seed has a subgraph of its own. A group's keys come in runs, so one
// table that fits the cache serves them all: a run first enters the keys that its group has.
#pragma once

#include <span>
#include <vector>

#include "core/scratch.h"
#include "kernels/common/node_keys.h"

namespace stoker {

class GroupIndex {
 public:
  static constexpr int64_t kMostNodes = int64_t{1} << 32;
  // Up to this many, each node has a slot, which spares hashing and clearing. That takes at most
  // 512 KiB for a node set on each thread.
  static constexpr int64_t kMostDirectNodes = 1 << 16;

  GroupIndex(int64_t num_nodes, NodeKeys form);

  void clear();

  // Replaces each key with its position in `list`, appending those that are not there.
  void insert(std::span<int64_t> keys, Scratch<int64_t>& list);

  // Whether runs are so short that it mostly enters old keys, as with many edge sets.
  bool thrashes() const { return entered_again_ > 4 * inserted_; }

 private:
  // A range of the list that is all of one group.
  struct Run {
    uint32_t begin;
    uint32_t end;
    int64_t previous;  // Of the same group, or -1.
  };

  struct Group {
    int64_t last_run = -1;
    int64_t count = 0;
  };

  bool is_direct() const { return num_nodes_ <= kMostDirectNodes; }

  template <class Visitor>
  void with_table(Visitor visitor);

  // Makes the table that of this group, with room for `more` keys.
  void turn_to(int64_t group, int64_t more, const int64_t* list);

  NodeKeys form_;
  int64_t num_nodes_;
  std::vector<Group> groups_;
  std::vector<Run> runs_;
  std::vector<uint64_t> slots_;
  // Raising the base above all slots frees them, if they are direct.
  uint64_t base_ = 1;
  uint64_t above_all_ = 1;
  int64_t current_ = -1;
  int64_t inserted_ = 0;
  int64_t entered_again_ = 0;
};

}  // namespace stoker
