// De-duplication on the CPU: the nodes of one node set in a growing sample, in the order first
// seen.
#pragma once

#include <optional>
#include <span>

#include "core/scratch.h"
#include "kernels/cpu/group_index.h"

namespace stoker {

class NodeList {
 public:
  static constexpr int64_t kAbsent = -1;

  // A table with an entry per key is the fastest index, but costs four bytes per key and thread.
  // Past this many keys, the index is a hash table sized by the sample.
  static constexpr int64_t kMostDirectKeys = 1 << 24;

  NodeList(int64_t num_nodes, BufferPool& pool, NodeKeys form = {});

  // Starts a new sample. Each seed gets a position of its own, and a repeated one is known by its
  // first.
  void start(std::span<const int64_t> seeds);

  // Replaces each key with its local id, appending those not seen before.
  void insert(std::span<int64_t> keys);

  // Replaces each key with its local id or `kAbsent`.
  void find(std::span<int64_t> keys);

  // Ends the sample and hands over its keys.
  Buffer take();

  std::span<const int64_t> keys() const { return keys_.from(0); }
  int64_t size() const { return keys_.size(); }

 private:
  // Makes room for `count` more keys, then calls `visitor` with the index in use.
  template <class Visitor>
  void with_index(int64_t count, Visitor visitor);
  void rehash(int64_t slots);
  std::optional<GroupIndex>
      groups_;  // If disjoint, the index until the hash table takes over for good.
  const bool direct_;
  Buffer entries_;
  // An entry is `base_` plus a local id. Each sample raises the base above all earlier entries, so
  // the table is cleared only when that would overflow.
  uint32_t base_ = 1;
  Scratch<int64_t> keys_;
};

}  // namespace stoker
