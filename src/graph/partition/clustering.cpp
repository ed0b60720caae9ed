#include "graph/partition/clustering.h"

#include <bit>
#include <utility>

#include "stoker/error.h"

namespace stoker::partition {
namespace {

constexpr Node kNone = -1;
// A node with more edges stays where it is, and others come to it. This bounds the hash table.
constexpr size_t kMostRated = 1 << 16;

struct Rating {
  Node cluster = kNone;
  int64_t weight = 0;
};

// The weight of one node's edges by the cluster that they lead to, in a hash table.
class Ratings {
 public:
  struct Best {
    Rating rating;
    int64_t total = 0;  // Of all the node's edges but loops.
  };

  // The heaviest that is allowed, with ties broken by `luck` and not by the order of the edges.
  template <class Allowed>
  Best best(const Window& window, Node node, std::span<const Node> cluster_of, uint64_t luck,
            Allowed&& allowed) {
    if (const size_t degree = window.degree(node); degree > kMostRated) {
      return {{}, static_cast<int64_t>(degree)};
    }
    const std::span<const size_t> slots = rate(window, node, cluster_of);
    const auto search = [&](auto&& counts) {
      uint64_t most = 0;
      const Rating* found = nullptr;
      for (const size_t slot : slots) {
        const Rating& rating = table_[slot];
        const auto tie = static_cast<uint32_t>(rating.cluster * (luck | 1) + (luck >> 32));
        const uint64_t key = std::min<uint64_t>(rating.weight, UINT32_MAX) << 32 | tie;
        if (key > most && counts(rating.cluster)) {
          most = key;
          found = &rating;
        }
      }
      return most >> 32 > 0 ? *found : Rating();
    };
    // Asking what is allowed misses the cache, and most often the first answer is yes.
    Best best{search([](Node /*cluster*/) { return true; })};
    if (best.rating.cluster != kNone && !allowed(best.rating.cluster))
      best.rating = search(allowed);
    for (const size_t slot : slots) best.total += std::exchange(table_[slot], {}).weight;
    return best;
  }

 private:
  struct Edge {
    Node cluster;
    uint32_t weight;
  };

  // Returns the slots that it has filled.
  std::span<const size_t> rate(const Window& window, Node node, std::span<const Node> cluster_of) {
    const size_t degree = window.degree(node);
    // A small table is kept nearly empty, since a collision is a branch that was not foreseen.
    const int bits = std::max(kLeastBits, static_cast<int>(std::bit_width(degree + degree / 4)));
    const size_t mask = (size_t{1} << bits) - 1;
    if (table_.size() <= mask) table_.resize(mask + 1);
    if (edges_.size() < degree) {
      edges_.resize(degree);
      slots_.resize(degree);
    }
    // Nearly every one of these reads misses the cache. In a loop of their own, they overlap.
    Edge* next = edges_.data();
    window.for_each_edge(node, [&](Node neighbor, uint32_t weight) {
      *next++ = {cluster_of[neighbor], neighbor == node ? 0 : weight};
    });
    Rating* const table = table_.data();
    size_t* used = slots_.data();
    for (const Edge edge : std::span(edges_.data(), degree)) {
      size_t slot = (static_cast<uint64_t>(edge.cluster) * 0x9e3779b97f4a7c15) >> (64 - bits);
      // One branch for both ways to stop, of which neither could be foreseen alone.
      while (std::min<uint32_t>(table[slot].cluster ^ kNone, table[slot].cluster ^ edge.cluster)) {
        slot = (slot + 1) & mask;
      }
      *used = slot;
      used += table[slot].cluster == kNone;
      table[slot] = {edge.cluster, table[slot].weight + edge.weight};
    }
    return {slots_.data(), used};
  }

  static constexpr int kLeastBits = 11;

  std::vector<Rating> table_;  // Empty between calls.
  std::vector<Edge> edges_;
  std::vector<size_t> slots_;
};

void check(const Window& window, const Clusters& clusters) {
  const auto count = static_cast<size_t>(window.num_nodes());
  STOKER_ASSERT(clusters.sizes.size() == count && clusters.of_node.size() == count &&
                clusters.filled.size() == count);
}

bool has_room(const Clusters& clusters, Node cluster, Node node) {
  return clusters.filled[cluster] + clusters.sizes[node] <= clusters.capacity;
}

bool is_alone(const Clusters& clusters, Node node) {
  return clusters.filled[clusters.of_node[node]] == clusters.sizes[node];
}

void move(const Clusters& clusters, Node node, Node to) {
  clusters.filled[std::exchange(clusters.of_node[node], to)] -= clusters.sizes[node];
  clusters.filled[to] += clusters.sizes[node];
}

}  // namespace

Propagated propagate(const Window& window, const Clusters& clusters, Random random, int threads) {
  check(window, clusters);
  struct Proposal {
    Node cluster;
    int64_t crossing;
  };
  Propagated result;
  window.take_turns(
      clusters.of_node, random.fork(0), threads,
      [&, ties = random.fork(1), ratings = Ratings()](Node node) mutable -> Proposal {
        const Node own = clusters.of_node[node];
        const auto [best, total] = ratings.best(
            window, node, clusters.of_node, ties.bits(node),
            [&](Node cluster) { return cluster == own || has_room(clusters, cluster, node); });
        return {best.cluster == own ? kNone : best.cluster, total - best.weight};
      },
      [&](Node node, const Proposal& proposal) {
        result.crossing += proposal.crossing;
        // If all have left a cluster since, two nodes would only trade names.
        if (proposal.cluster == kNone || clusters.filled[proposal.cluster] == 0 ||
            !has_room(clusters, proposal.cluster, node)) {
          return;
        }
        move(clusters, node, proposal.cluster);
        ++result.moved;
      });
  return result;
}

void join_loners(const Window& window, const Clusters& clusters, std::span<Node> waiting,
                 Random random, int threads) {
  check(window, clusters);
  STOKER_ASSERT(waiting.size() == clusters.sizes.size() + 1);
  window.take_turns(
      clusters.of_node, random.fork(0), threads,
      [&, ties = random.fork(1), ratings = Ratings()](Node node) mutable {
        if (!is_alone(clusters, node)) return kNone;
        const auto any = [](Node /*cluster*/) { return true; };
        return ratings.best(window, node, clusters.of_node, ties.bits(node), any).rating.cluster;
      },
      [&](Node node, Node wish) {
        if (!is_alone(clusters, node) || window.degree(node) > kMostRated) return;
        Node& group = waiting[wish + 1];
        if (group != kNone && has_room(clusters, group, node)) {
          move(clusters, node, group);
        } else if (group == kNone || clusters.sizes[node] < clusters.filled[group]) {
          group = clusters.of_node[node];
        }
      });
}

}  // namespace stoker::partition
