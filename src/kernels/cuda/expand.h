// One hop on the device: draws edges, and numbers their sources in the order first seen. Every
// pointer here is to device memory, and no function waits for the device.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/common/expansion.h"
#include "stoker/stream.h"

namespace stoker {

// The counts after one operation. Later ones read them on the device, and the host once at the end.
struct Tally {
  int64_t nodes;    // In the node set that was added to.
  int64_t edges;    // In the edge set that was added to.
  int64_t wanted;   // Edges to draw. If that is past the capacity, none were.
  int64_t damaged;  // Nonzero if a seed, an offset or a neighbour was out of range.
};

// The nodes of one node set in a growing sample, with a hash table from key to local id.
struct DeviceNodes {
  // All ones when free. Seeds and drawn edges take tickets in the order that a single thread would
  // meet them, and the lowest ticket for a key decides its place, however threads race.
  struct Slot {
    int64_t key;
    uint32_t ticket;
    int32_t local;
  };

  int64_t* keys;
  Slot* slots;
  int64_t num_slots;  // More than the keys can come to.
};

struct DeviceEdges {
  int32_t* sources;
  int32_t* destinations;
  int64_t* ids;
};

// Memory for one expansion, free again after it.
struct ExpansionScratch {
  Neighborhood* neighborhoods;  // Frontier capacity: what each node draws from.
  int64_t* starts;              // Frontier capacity + 1: where each node's draws begin.
  int64_t* ranks;               // Edge capacity + 1.
  int64_t* positions;           // Edge capacity, as are the next two.
  int64_t* slots;
  int32_t* owners;
  std::span<std::byte> scan;
};

struct DeviceExpansion {
  Expansion rules;
  CscView csc;
  const int64_t* frontier_keys;  // All keys of the destinations' node set.
  const Tally* frontier_begin;
  const Tally* frontier_end;
  int64_t frontier_capacity;
  int64_t edge_capacity;
  uint32_t first_ticket;
  DeviceNodes sources;
  DeviceEdges edges;
  const Tally* nodes_before;
  const Tally* edges_before;
  Tally* after;  // Zeroed.
  ExpansionScratch scratch;
};

// Clears `nodes` and enters the seeds, with tickets from 0. `first_index` is that of the first
// among the seeds of all node sets.
void start_nodes(const Stream& stream, std::span<const int64_t> seeds, int64_t num_nodes,
                 NodeKeys keys, int64_t first_index, DeviceNodes nodes, Tally* after);

void expand(const Stream& stream, const DeviceExpansion& expansion);

// `groups` is empty unless seeds are kept disjoint.
void copy_nodes(const Stream& stream, DeviceNodes nodes, NodeKeys keys, std::span<int64_t> ids,
                std::span<int64_t> groups);
void copy_edges(const Stream& stream, DeviceEdges edges, std::span<int64_t> index,
                std::span<int64_t> ids, std::span<int64_t> offsets);

}  // namespace stoker
