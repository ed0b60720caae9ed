// Nodes of a sample are told apart by key: the node's id and, in the bits above it where seeds are
// kept disjoint, its group, which is the index of its seed.
#pragma once

#include <cstdint>

#include "stoker/portable.h"

namespace stoker {

struct NodeKeys {
  static constexpr int kNoGroups = 63;

  int node_bits = kNoGroups;

  STOKER_HOST_DEVICE bool disjoint() const { return node_bits != kNoGroups; }
  STOKER_HOST_DEVICE int64_t group_of(int64_t key) const { return key >> node_bits; }
  STOKER_HOST_DEVICE int64_t node_of(int64_t key) const {
    return key & (INT64_MAX >> (kNoGroups - node_bits));
  }

  STOKER_HOST_DEVICE int64_t of_seed(int64_t node, int64_t index) const {
    return disjoint() ? index << node_bits | node : node;
  }
  STOKER_HOST_DEVICE int64_t of_source(int64_t source, int64_t destination_key) const {
    return destination_key - node_of(destination_key) + source;
  }
};

}  // namespace stoker
