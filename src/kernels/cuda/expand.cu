#include "kernels/cuda/expand.h"
#include "kernels/cuda/teams.cuh"

namespace stoker {
namespace {

constexpr int64_t kFree = -1;
constexpr int64_t kDropped = -1;

// One scan counts two things: kept edges in the high half of a word, and new nodes in the low.
constexpr int64_t kKept = int64_t{1} << 32;

// The slot that holds `key`. If none does, it claims one or else gives `kDropped`.
STOKER_HOST_DEVICE int64_t slot_of(const DeviceNodes& nodes, int64_t key, bool claim) {
  for (auto slot = static_cast<int64_t>(multiply_high(mix(key), nodes.num_slots));;) {
    int64_t* const holder = &nodes.slots[slot].key;
    const int64_t held = claim ? atomic_compare_exchange(holder, kFree, key) : *holder;
    if (held == key) return slot;
    if (held == kFree) return claim ? slot : kDropped;
    if (++slot == nodes.num_slots) slot = 0;
  }
}

STOKER_HOST_DEVICE void report_damage(Tally* tally) {
  atomic_compare_exchange(&tally->damaged, 0, 1);
}

// The steps of an expansion, in their order. Each is a `DeviceExpansion` that can be called.
struct Step : DeviceExpansion {
  STOKER_HOST_DEVICE int64_t frontier_size() const {
    return frontier_end->nodes - frontier_begin->nodes;
  }
  STOKER_HOST_DEVICE int64_t local_of(int64_t i) const { return frontier_begin->nodes + i; }
  STOKER_HOST_DEVICE Neighborhood neighborhood(int64_t i) const { return scratch.neighborhoods[i]; }
  STOKER_HOST_DEVICE Random random(int64_t i) const { return rules.random.fork(local_of(i)); }
  STOKER_HOST_DEVICE int64_t wanted() const { return scratch.starts[frontier_capacity]; }
  STOKER_HOST_DEVICE int64_t drawn() const { return wanted() <= edge_capacity ? wanted() : 0; }
};

template <class Policy>
struct CountDraws : Step {
  STOKER_HOST_DEVICE void operator()(int64_t i) const {
    Neighborhood around{};
    if (i < frontier_size()) {
      const int64_t key = frontier_keys[local_of(i)];
      const int64_t row = rules.keys.node_of(key);
      around = rules.horizon.cut(edges_in_row(csc, row), rules.keys.group_of(key));
      scratch.neighborhoods[i] = around;
    }
    if (around.degree < 0) report_damage(after);
    // Capped just past the limit, so that the sum cannot overflow.
    const int64_t count = around.degree < 0 ? 0 : Policy{rules.draw}.count(around);
    scratch.starts[i] = count > kMostSampled ? kMostSampled + 1 : count;
  }
};

// Where draws depend on each other, a node's are made by one thread.
template <class Policy>
struct PickByNode : Step {
  STOKER_HOST_DEVICE void operator()(int64_t i) const {
    if (scratch.starts[i] == scratch.starts[i + 1] || drawn() == 0) return;
    const Policy policy{rules.draw};
    const Neighborhood around = neighborhood(i);
    if (policy.takes_all(around)) return;
    policy.edges(around, random(i), scratch.positions + scratch.starts[i]);
  }
};

// A warp reads all of a node's edges for each draw, which is the lowest key above the last.
template <class Policy>
struct PickByKey : Step {
  STOKER_HOST_DEVICE void operator()(const Group& group, int64_t i) const {
    if (scratch.starts[i] == scratch.starts[i + 1] || drawn() == 0) return;
    const Policy policy{rules.draw};
    const Neighborhood around = neighborhood(i);
    if (policy.takes_all(around)) return;
    const Random own = random(i);
    uint64_t floor = 0;
    for (int64_t draw = 0; draw < policy.fanout; ++draw) {
      const uint64_t lowest = group.min([&](int lane) {
        uint64_t least = UINT64_MAX;
        STOKER_NO_UNROLL
        for (int64_t j = lane; j < around.degree; j += kWarpSize) {
          const uint64_t key = policy.key(csc.neighbors, around, own, j);
          least = key >= floor && key < least ? key : least;
        }
        return least;
      });
      group.each([&](int lane) {
        if (lane > 0) return;
        scratch.positions[scratch.starts[i] + draw] = around.begin + Policy::edge_of(lowest);
      });
      floor = lowest + 1;
    }
  }
};

// A thread per edge, so that a hub is spread over many.
template <class Policy>
struct DrawEdges : Step {
  STOKER_HOST_DEVICE int64_t position(int64_t e, int64_t i) const {
    const Policy policy{rules.draw};
    const int64_t j = e - scratch.starts[i];
    const Neighborhood around = neighborhood(i);
    if (policy.takes_all(around)) return around.begin + j;
    if constexpr (DrawsEdgeByEdge<Policy>) {
      return policy.edge(around, random(i), j);
    } else {
      return scratch.positions[e];
    }
  }

  STOKER_HOST_DEVICE void operator()(int64_t e) const {
    if (e >= drawn()) return;
    const int64_t i = last_not_above(scratch.starts, frontier_size(), e);
    const int64_t key = frontier_keys[local_of(i)];
    const int64_t at = position(e, i);
    const int64_t source = csc.neighbors[at];
    int64_t slot = kDropped;
    if (!in_range(source, csc.num_sources)) {
      report_damage(after);
    } else if (!rules.excluded.contain(rules.keys.node_of(key), source)) {
      slot = slot_of(sources, rules.keys.of_source(source, key), !rules.inducing);
    }
    if (slot != kDropped) {
      atomic_min(&sources.slots[slot].ticket, first_ticket + static_cast<uint32_t>(e));
    }
    scratch.slots[e] = slot;
    scratch.owners[e] = static_cast<int32_t>(local_of(i));
    scratch.positions[e] = at;
  }
};

struct FlagEdges : Step {
  STOKER_HOST_DEVICE void operator()(int64_t e) const {
    const int64_t slot = e < drawn() ? scratch.slots[e] : kDropped;
    scratch.ranks[e] =
        slot == kDropped ? 0 : kKept + (sources.slots[slot].ticket == first_ticket + e ? 1 : 0);
  }
};

struct AppendEdges : Step {
  STOKER_HOST_DEVICE void operator()(int64_t e) const {
    if (e == 0) {
      after->nodes = nodes_before->nodes + scratch.ranks[edge_capacity] % kKept;
      after->edges = edges_before->edges + scratch.ranks[edge_capacity] / kKept;
      after->wanted = wanted();
    }
    if (e >= drawn() || scratch.slots[e] == kDropped) return;
    DeviceNodes::Slot& slot = sources.slots[scratch.slots[e]];
    // A new node's local id is being written in this very step, so it is worked out, not read.
    const int64_t finder = int64_t{slot.ticket} - first_ticket;
    const auto local = static_cast<int32_t>(
        finder < 0 ? slot.local : nodes_before->nodes + scratch.ranks[finder] % kKept);
    if (finder == e) {
      slot.local = local;
      sources.keys[local] = slot.key;
    }
    const int64_t place = edges_before->edges + scratch.ranks[e] / kKept;
    const int64_t at = scratch.positions[e];
    edges.sources[place] = local;
    edges.destinations[place] = scratch.owners[e];
    const int64_t id = csc.edge_ids ? csc.edge_ids[at] : at;
    if (!in_range(id, rules.num_edge_ids)) report_damage(after);
    edges.ids[place] = id;
  }
};

}  // namespace

void start_nodes(const Stream& stream, std::span<const int64_t> seeds, int64_t num_nodes,
                 NodeKeys keys, int64_t first_index, DeviceNodes nodes, Tally* after) {
  const Launch launch(stream, "stoker::start_nodes");
  fill_bytes(stream, std::as_writable_bytes(std::span(nodes.slots, nodes.num_slots)), 0xff);
  const int64_t* const ids = seeds.data();
  const int64_t count = std::ssize(seeds);
  for_each(stream, count, [=] STOKER_HOST_DEVICE(int64_t i) {
    const bool valid = in_range(ids[i], num_nodes);
    if (!valid) report_damage(after);
    if (i == 0) after->nodes = count;
    nodes.keys[i] = keys.of_seed(valid ? ids[i] : 0, first_index + i);
    atomic_min(&nodes.slots[slot_of(nodes, nodes.keys[i], true)].ticket, static_cast<uint32_t>(i));
  });
  for_each(stream, count, [=] STOKER_HOST_DEVICE(int64_t i) {
    DeviceNodes::Slot& slot = nodes.slots[slot_of(nodes, nodes.keys[i], false)];
    if (slot.ticket == i) slot.local = static_cast<int32_t>(i);
  });
}

void expand(const Stream& stream, const DeviceExpansion& expansion) {
  const Launch launch(stream, "stoker::expand");
  const Step step{expansion};
  const ExpansionScratch& scratch = expansion.scratch;
  const int64_t nodes = expansion.frontier_capacity;
  const int64_t edges = expansion.edge_capacity;
  with_policy(expansion.rules.draw, [&]<class Policy>(const Policy& /*policy*/) {
    for_each(stream, nodes + 1, CountDraws<Policy>{step});
    exclusive_scan(stream, {scratch.starts, scratch.starts + nodes + 1}, scratch.scan);
    if constexpr (DrawsByKey<Policy>) {
      for_each_group(stream, nodes, Lanes::covering(kWarpSize), PickByKey<Policy>{step});
    } else if constexpr (!DrawsEdgeByEdge<Policy>) {
      for_each(stream, nodes, PickByNode<Policy>{step});
    }
    for_each(stream, edges, DrawEdges<Policy>{step});
  });
  for_each(stream, edges + 1, FlagEdges{step});
  exclusive_scan(stream, {scratch.ranks, scratch.ranks + edges + 1}, scratch.scan);
  for_each(stream, edges + 1, AppendEdges{step});
}

void copy_nodes(const Stream& stream, DeviceNodes nodes, NodeKeys keys, std::span<int64_t> ids,
                std::span<int64_t> groups) {
  const Launch launch(stream, "stoker::copy_nodes");
  int64_t* const to_ids = ids.data();
  int64_t* const to_groups = groups.empty() ? nullptr : groups.data();
  for_each(stream, std::ssize(ids), [=] STOKER_HOST_DEVICE(int64_t i) {
    to_ids[i] = keys.node_of(nodes.keys[i]);
    if (to_groups != nullptr) to_groups[i] = keys.group_of(nodes.keys[i]);
  });
}

void copy_edges(const Stream& stream, DeviceEdges edges, std::span<int64_t> index,
                std::span<int64_t> ids, std::span<int64_t> offsets) {
  const Launch launch(stream, "stoker::copy_edges");
  int64_t* const to_index = index.data();
  int64_t* const to_ids = ids.data();
  int64_t* const to_offsets = offsets.data();
  const int64_t count = std::ssize(ids), num_offsets = std::ssize(offsets);
  for_each(stream, num_offsets + count, [=] STOKER_HOST_DEVICE(int64_t i) {
    if (i < num_offsets) {  // The searches come first, as they take longest.
      const auto before = static_cast<int32_t>(i - 1);
      const bool any = count > 0 && edges.destinations[0] <= before;
      to_offsets[i] = any ? last_not_above(edges.destinations, count, before) + 1 : 0;
      return;
    }
    const int64_t e = i - num_offsets;
    to_index[e] = edges.sources[e];
    to_index[count + e] = edges.destinations[e];
    to_ids[e] = edges.ids[e];
  });
}

}  // namespace stoker
