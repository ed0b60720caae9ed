// Where a node's list or row is. The arrays are a store's, so they are checked as they are read.
#pragma once

#include "exchange/exchange.h"
#include "kernels/common/neighbors.h"
#include "kernels/common/rows.h"
#include "kernels/cpu/damage.h"

namespace stoker {

inline constexpr int64_t kNotHeld = -1;
inline constexpr int64_t kLookupsAhead = 32;

inline Neighborhood whole_list(const HeldLists& lists, int64_t node) {
  const Neighborhood list =
      edges_in_row({.num_edges = lists.num_edges, .offsets = lists.whole_offsets}, node);
  if (list.degree < 0) throw_damaged("the offsets of node ", node, " are out of order");
  return list;
}

// Where the node's list, whose whole length is `degree`, begins among the held edges.
inline int64_t held_list(const HeldLists& lists, int64_t node, int64_t degree) {
  const Neighborhood list =
      edges_in_row({.num_edges = lists.num_edges, .offsets = lists.held_offsets}, node);
  return list.degree == degree ? list.begin : kNotHeld;
}

inline int64_t held_row(const HeldNodes& nodes, int64_t node) {
  const CacheWord word = nodes.index[node >> 5];
  const uint32_t bit = 1U << (node & 31);
  const int64_t lacking = (word.cached & bit) == 0 ? kNotHeld : 0;  // A mask, to spare a branch.
  return (int64_t{word.before} + count_ones(word.cached & (bit - 1))) | lacking;
}

[[noreturn]] inline void throw_not_held(int64_t node, const Peers& peers) {
  throw_damaged("part ", peers.rank, " lacks node ", node, ", which it is said to own");
}

// Of a node that this part does not hold.
inline int owner_of(std::span<const uint8_t> owners, int64_t node, const Peers& peers) {
  const int owner = owners[node];
  if (owner >= peers.size) throw_damaged("node ", node, " is in part ", owner, " of ", peers.size);
  if (owner == peers.rank) throw_not_held(node, peers);
  return owner;
}

// An edge travels as its place in its list, which takes one word.
[[noreturn]] inline void throw_too_many_edges(int64_t node) {
  throw InputError(concat("node ", node, " has more than ", UINT32_MAX,
                          " edges, which is the most in a partitioned graph"));
}

}  // namespace stoker
