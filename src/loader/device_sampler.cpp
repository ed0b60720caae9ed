#include "stoker/device_sampler.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/poison.h"
#include "kernels/cuda/expand.h"
#include "kernels/cuda/steps.cuh"
#include "loader/plan.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr int64_t kAlignment = 256;

// Cuts arrays out of a workspace. Over a null one it only measures. A gap follows each array, so
// that on host threads AddressSanitizer sees an overrun, which to a GPU's memcheck is in bounds.
class Carver {
 public:
  Carver(std::byte* base, bool on_host) : base_(base), on_host_(on_host) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
    const int64_t room = round_up(bytes, kAlignment) + kAlignment;
    const int64_t offset = std::exchange(used_, used_ + room);
    if (base_ == nullptr) return nullptr;
    if (on_host_) poison_past(base_ + offset, bytes, room);
    return reinterpret_cast<T*>(base_ + offset);
  }

  int64_t used() const { return used_; }

 private:
  std::byte* base_;
  bool on_host_;
  int64_t used_ = 0;
};

struct Workspace {
  Tally* tallies = nullptr;
  std::vector<DeviceNodes> nodes;
  std::vector<DeviceEdges> edges;
  std::vector<int64_t> frontier_capacities;  // By expansion.
  ExpansionScratch scratch{};
  int64_t bytes = 0;
};

}  // namespace

// Expansions are numbered by round, then edge set. The tallies are one that stays zero, one for
// each node set's seeds, and one for each expansion.
class DeviceSampler::State {
 public:
  State(SamplingPlan plan, Stream stream)
      : plan_(std::move(plan)),
        stream_(stream),
        node_sets_(plan_.num_nodes.size()),
        edge_sets_(plan_.edge_sets.size()) {
    check_plan(plan_);
    if (plan_.source) {
      throw InputError("a GPU cannot wait for a NeighborSource; give it a CSC that it can read");
    }
    capacities_.resize(num_rounds(plan_) * edge_sets_);
  }

  std::vector<int64_t>& capacities() { return capacities_; }

  int64_t num_tallies() const {
    return static_cast<int64_t>(first_expansion() + capacities_.size());
  }

  Workspace lay_out(const Request& request, std::byte* base) const {
    check_request(plan_, request);
    Workspace space;
    std::vector<int64_t> nodes(node_sets_);  // Capacities, as are the next two.
    std::vector<int64_t> edges(edge_sets_);
    std::ranges::transform(request.seeds, nodes.begin(), std::ranges::ssize);
    std::vector<int64_t> frontiers = nodes;
    for (int round = 0; round < num_rounds(plan_); ++round) {
      std::vector<int64_t> found(node_sets_);
      for (size_t set = 0; set < edge_sets_; ++set) {
        const int target = plan_.edge_sets[set].destination;
        space.frontier_capacities.push_back(round < plan_.hops ? frontiers[target] : nodes[target]);
        edges[set] += capacities_[round * edge_sets_ + set];
        found[plan_.edge_sets[set].source] += capacities_[round * edge_sets_ + set];
      }
      for (size_t set = 0; set < node_sets_ && round < plan_.hops; ++set) {
        frontiers[set] = plan_.disjoint ? found[set] : std::min(found[set], plan_.num_nodes[set]);
        nodes[set] += frontiers[set];
      }
    }

    Carver carver(base, stream_.device == kHostDevice);
    space.tallies = carver.take<Tally>(num_tallies());
    for (const int64_t count : nodes) {
      const int64_t slots = count + count / 2 + 1;
      space.nodes.push_back(
          {carver.take<int64_t>(count), carver.take<DeviceNodes::Slot>(slots), slots});
    }
    for (const int64_t count : edges) {
      space.edges.push_back(
          {carver.take<int32_t>(count), carver.take<int32_t>(count), carver.take<int64_t>(count)});
    }
    int64_t widest_frontier = 0;
    int64_t widest = 0;
    for (size_t i = 0; i < capacities_.size(); ++i) {
      widest_frontier = std::max(widest_frontier, space.frontier_capacities[i]);
      widest = std::max({widest, capacities_[i], widest_frontier});
    }
    if (widest >= kMostSampled) throw_too_large();
    const int64_t scan = scan_scratch_bytes(stream_, widest + 1);
    space.scratch = {
        carver.take<Neighborhood>(widest_frontier),
        carver.take<int64_t>(widest + 1),
        carver.take<int64_t>(widest + 1),
        carver.take<int64_t>(widest),
        carver.take<int64_t>(widest),
        carver.take<int32_t>(widest),
        {carver.take<std::byte>(scan), base != nullptr ? static_cast<size_t>(scan) : 0}};
    space.bytes = carver.used();
    return space;
  }

  void enqueue(const Request& request, std::span<std::byte> memory) {
    const Launch launch(stream_, "stoker::sample");
    space_ = lay_out(request, memory.data());
    STOKER_ASSERT(space_.bytes <= std::ssize(memory));
    fill_bytes(stream_, std::as_writable_bytes(std::span(space_.tallies, num_tallies())), 0);

    const Tally* const zero = space_.tallies;
    std::vector<const Tally*> nodes;  // The latest tally of each set.
    std::vector<const Tally*> edges(edge_sets_, zero);
    int64_t tickets = 0;
    for (size_t set = 0; set < node_sets_; ++set) {
      const auto seeds = request.seeds[set];
      if (!seeds.empty() && plan_.num_nodes[set] == 0) throw_damaged();
      start_nodes(stream_, seeds, plan_.num_nodes[set], keys_of(plan_), tickets, space_.nodes[set],
                  &space_.tallies[1 + set]);
      nodes.push_back(&space_.tallies[1 + set]);
      tickets += std::ssize(seeds);
    }

    std::vector<const Tally*> expanded(node_sets_, zero);
    for (int round = 0; round < num_rounds(plan_); ++round) {
      const std::vector<const Tally*> known = nodes;
      for (size_t set = 0; set < edge_sets_; ++set) {
        const size_t index = round * edge_sets_ + set;
        const int source = plan_.edge_sets[set].source;
        const int target = plan_.edge_sets[set].destination;
        if (capacities_[index] > kMostSampled - tickets) throw_too_large();
        Tally* const after = &space_.tallies[first_expansion() + index];
        expand(stream_, {.rules = expansion_of(plan_, request, round, set),
                         .csc = plan_.edge_sets[set].csc,
                         .frontier_keys = space_.nodes[target].keys,
                         .frontier_begin = round < plan_.hops ? expanded[target] : zero,
                         .frontier_end = known[target],
                         .frontier_capacity = space_.frontier_capacities[index],
                         .edge_capacity = capacities_[index],
                         .first_ticket = static_cast<uint32_t>(tickets),
                         .sources = space_.nodes[source],
                         .edges = space_.edges[set],
                         .nodes_before = nodes[source],
                         .edges_before = plan_.induced ? zero : edges[set],
                         .after = after,
                         .scratch = space_.scratch});
        nodes[source] = edges[set] = after;
        tickets += capacities_[index];
      }
      expanded = known;
    }
  }

  std::optional<SampleSizes> finish(std::span<const std::byte> bytes) {
    std::vector<Tally> tallies(num_tallies());
    STOKER_ASSERT(bytes.size() == tallies.size() * sizeof(Tally));
    std::memcpy(tallies.data(), bytes.data(), bytes.size());
    if (std::ranges::any_of(tallies, [](const Tally& tally) { return tally.damaged != 0; })) {
      throw_damaged();
    }
    bool fitted = true;
    for (size_t i = 0; i < capacities_.size(); ++i) {
      const int64_t wanted = tallies[first_expansion() + i].wanted;
      if (wanted <= capacities_[i]) continue;
      if (wanted > kMostSampled) throw_too_large();
      capacities_[i] = wanted + wanted / 4;
      fitted = false;
    }
    return fitted ? std::optional(sizes_from(tallies)) : std::nullopt;
  }

  void write_nodes(size_t set, std::span<int64_t> ids, std::span<int64_t> groups) const {
    STOKER_ASSERT(groups.size() == (plan_.disjoint ? ids.size() : 0));
    copy_nodes(stream_, space_.nodes.at(set), keys_of(plan_), ids, groups);
  }

  void write_edges(size_t set, std::span<int64_t> index, std::span<int64_t> ids,
                   std::span<int64_t> offsets) const {
    STOKER_ASSERT(index.size() == 2 * ids.size());
    copy_edges(stream_, space_.edges.at(set), index, ids, offsets);
  }

 private:
  size_t first_expansion() const { return 1 + node_sets_; }

  [[noreturn]] static void throw_damaged() {
    throw InputError(
        "the graph is damaged, or a seed is out of range; check the graph's store with "
        "`stoker info --verify`");
  }

  SampleSizes sizes_from(const std::vector<Tally>& tallies) const {
    SampleSizes sizes;
    std::vector<int64_t> nodes(node_sets_);  // Running totals, as are the edges.
    std::vector<int64_t> edges(edge_sets_);
    for (size_t set = 0; set < node_sets_; ++set) {
      sizes.nodes.push_back({nodes[set] = tallies[1 + set].nodes});
    }
    sizes.edges.resize(edge_sets_);
    for (int round = 0; round < num_rounds(plan_); ++round) {
      const std::vector<int64_t> known = nodes;
      for (size_t set = 0; set < edge_sets_; ++set) {
        const Tally& tally = tallies[first_expansion() + round * edge_sets_ + set];
        nodes[plan_.edge_sets[set].source] = tally.nodes;
        if (plan_.induced && round < plan_.hops) continue;
        sizes.edges[set].push_back(tally.edges - edges[set]);
        edges[set] = tally.edges;
      }
      for (size_t set = 0; set < node_sets_ && round < plan_.hops; ++set) {
        sizes.nodes[set].push_back(nodes[set] - known[set]);
      }
    }
    return sizes;
  }

  const SamplingPlan plan_;
  const Stream stream_;
  const size_t node_sets_;
  const size_t edge_sets_;
  std::vector<int64_t> capacities_;  // By expansion: the most edges that it can draw.
  Workspace space_;
};

DeviceSampler::DeviceSampler(SamplingPlan plan, Stream stream)
    : state_(std::make_unique<State>(std::move(plan), stream)) {}

DeviceSampler::~DeviceSampler() = default;

std::vector<int64_t> DeviceSampler::capacities() const {
  return state_->capacities();
}

void DeviceSampler::reserve(std::span<const int64_t> capacities) {
  STOKER_ASSERT(capacities.size() <= state_->capacities().size());
  std::ranges::copy(capacities, state_->capacities().begin());
}

int64_t DeviceSampler::workspace_bytes(const Request& request) const {
  return state_->lay_out(request, nullptr).bytes;
}

int64_t DeviceSampler::tally_bytes() const {
  return state_->num_tallies() * static_cast<int64_t>(sizeof(Tally));
}

void DeviceSampler::enqueue(const Request& request, std::span<std::byte> workspace) {
  state_->enqueue(request, workspace);
}

std::optional<SampleSizes> DeviceSampler::finish(std::span<const std::byte> tallies) {
  return state_->finish(tallies);
}

void DeviceSampler::write_nodes(size_t node_set, std::span<int64_t> ids,
                                std::span<int64_t> groups) const {
  state_->write_nodes(node_set, ids, groups);
}

void DeviceSampler::write_edges(size_t edge_set, std::span<int64_t> index, std::span<int64_t> ids,
                                std::span<int64_t> offsets) const {
  state_->write_edges(edge_set, index, ids, offsets);
}

}  // namespace stoker
