#include "graph/partition/clustering.h"

#include <bit>
#include <utility>

#include "stoker/error.h"

namespace stoker::partition {
namespace {

constexpr Node kNone = -1;

struct Rating {
  Node cluster = kNone;
  int64_t weight = 0;
};

// The weight of one node's edges by the cluster that they lead to.
class Ratings {
 public:
  void rate(const Window& window, Node node, std::span<const Node> cluster_of) {
    // Nearly every one of these reads misses the cache. In a loop of their own, they overlap.
    edges_.clear();
    total_ = 0;
    window.for_each_edge(node, [&](Node neighbor, uint32_t weight) {
      if (neighbor == node) return;
      edges_.push_back({cluster_of[neighbor], weight});
      total_ += weight;
    });
    const int bits = static_cast<int>(std::bit_width(edges_.size())) + 2;
    places_.assign(size_t{1} << bits, kNone);
    Node distinct = 0;
    for (const Rating edge : edges_) {
      size_t slot = (static_cast<uint64_t>(edge.cluster) * 0x9e3779b97f4a7c15) >> (64 - bits);
      while (places_[slot] != kNone && edges_[places_[slot]].cluster != edge.cluster) {
        slot = (slot + 1) & (places_.size() - 1);
      }
      if (places_[slot] == kNone) {
        places_[slot] = distinct;
        edges_[distinct++] = edge;
      } else {
        edges_[places_[slot]].weight += edge.weight;
      }
    }
    edges_.resize(distinct);
  }

  int64_t total() const { return total_; }

  // The heaviest that is allowed, with ties broken at random and not by the order of the edges.
  template <class Allowed>
  Rating best(Random random, Allowed&& allowed) const {
    Rating best;
    uint64_t luck = 0;
    for (const Rating& rating : edges_) {
      if (rating.weight < best.weight) continue;
      const uint64_t own = random.bits(rating.cluster);
      if ((rating.weight > best.weight || own > luck) && allowed(rating.cluster)) {
        best = rating;
        luck = own;
      }
    }
    return best;
  }

 private:
  std::vector<Rating> edges_;
  std::vector<Node> places_;  // A hash table of positions in `edges_`.
  int64_t total_ = 0;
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
  window.take_turns<Proposal>(
      random.fork(0), threads,
      [&, ties = random.fork(1)](std::span<const Node> nodes, Proposal* proposals) {
        Ratings ratings;
        for (const Node node : nodes) {
          const Node own = clusters.of_node[node];
          ratings.rate(window, node, clusters.of_node);
          const Rating best = ratings.best(ties.fork(node), [&](Node cluster) {
            return cluster == own || has_room(clusters, cluster, node);
          });
          *proposals++ = {best.cluster == own ? kNone : best.cluster,
                          ratings.total() - best.weight};
        }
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
  window.take_turns<Node>(
      random.fork(0), threads,
      [&, ties = random.fork(1)](std::span<const Node> nodes, Node* wishes) {
        Ratings ratings;
        for (const Node node : nodes) {
          Node& wish = *wishes++;
          if (!is_alone(clusters, node)) continue;
          ratings.rate(window, node, clusters.of_node);
          wish = ratings.best(ties.fork(node), [](Node /*cluster*/) { return true; }).cluster;
        }
      },
      [&](Node node, Node wish) {
        if (!is_alone(clusters, node)) return;
        Node& group = waiting[wish + 1];
        if (group != kNone && has_room(clusters, group, node)) {
          move(clusters, node, group);
        } else if (group == kNone || clusters.sizes[node] < clusters.filled[group]) {
          group = clusters.of_node[node];
        }
      });
}

}  // namespace stoker::partition
