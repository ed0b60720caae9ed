#include "graph/partition/refinement.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "stoker/error.h"

namespace stoker::partition {
namespace {

constexpr int kMostParts = 256;
// A node also considers this many parts to which it may have no edge, for the sake of balance.
constexpr int kStrangers = 8;
// Where not all loads can be even, one that is this far over outweighs any that is under.
constexpr double kOverload = 0.18, kOverloadWeight = 100;

struct Move {
  Part to;
  int64_t gain;
  int64_t cut;  // Of the node's edges, before the move.
};

double penalty(double surplus, double slack) {
  const double excess = std::max(std::abs(surplus) - slack, 0.0);
  const double overload = std::max(surplus - slack - kOverload, 0.0);
  return excess * excess + kOverloadWeight * overload * overload;
}

class Refiner {
 public:
  Refiner(const Window& window, std::span<const float> loads, std::span<Part> owners,
          const Balance& balance, Random random)
      : window_(window),
        loads_(loads),
        owners_(owners),
        balance_(balance),
        random_(random),
        kinds_(std::ssize(balance.slack)),
        parts_(std::ssize(balance.totals) / kinds_) {
    STOKER_ASSERT(parts_ <= kMostParts && std::ssize(loads) == window.size() * kinds_ &&
                  std::ssize(owners) == window.num_nodes());
  }

  Move propose(Node node) const {
    const Part* const owners = owners_.data();
    const Part own = owners[node];
    std::array<int64_t, kMostParts> weights;  // NOLINT(*-member-init): only `parts_` are used.
    std::fill_n(weights.begin(), parts_, 0);
    int64_t total = 0;
    window_.for_each_edge(node, [&](Node neighbor, uint32_t weight) {
      const uint32_t counted = neighbor == node ? 0 : weight;
      weights[owners[neighbor]] += counted;
      total += counted;
    });
    Move best{own, 0, total - weights[own]};
    if (load(node, 0) > balance_.heaviest) return best;

    const double leaving = cost(node, own, -1);
    const uint64_t luck = random_.bits(node);
    // Half of the nodes take a move that changes nothing, by which a border can wander off a ridge.
    double most = (luck & 1) != 0 && best.cut > 0 ? -1e-9 : 0;
    auto part = static_cast<int64_t>(multiply_high(luck, parts_));
    for (int64_t i = 0; i < parts_; ++i, part = part + 1 == parts_ ? 0 : part + 1) {
      if (part == own || (weights[part] == 0 && i >= kStrangers)) continue;
      const int64_t gain = weights[part] - weights[own];
      const double worth = static_cast<double>(gain) - leaving - cost(node, part, 1);
      if (worth > most) {
        most = worth;
        best.to = static_cast<Part>(part);
        best.gain = gain;
      }
    }
    return best;
  }

  // Makes the move unless those before it have raised its cost too far.
  bool commit(Node node, const Move& move) const {
    const Part own = owners_[node];
    if (move.to == own ||
        static_cast<double>(move.gain) < cost(node, own, -1) + cost(node, move.to, 1)) {
      return false;
    }
    for (int64_t kind = 0; kind < kinds_; ++kind) {
      balance_.totals[own * kinds_ + kind] -= load(node, kind);
      balance_.totals[move.to * kinds_ + kind] += load(node, kind);
    }
    owners_[node] = move.to;
    return true;
  }

 private:
  double load(Node node, int64_t kind) const {
    return loads_[(node - window_.first()) * kinds_ + kind];
  }

  // Of adding a node to a part, or with a sign of -1, of taking it out.
  double cost(Node node, int64_t part, double sign) const {
    double sum = 0;
    for (int64_t kind = 0; kind < kinds_; ++kind) {
      const double surplus = balance_.totals[part * kinds_ + kind] - 1;
      const double slack = balance_.slack[kind];
      sum += penalty(surplus + sign * load(node, kind), slack) - penalty(surplus, slack);
    }
    return sum * balance_.price;
  }

  const Window& window_;
  const std::span<const float> loads_;
  const std::span<Part> owners_;
  const Balance balance_;
  const Random random_;
  const int64_t kinds_;
  const int64_t parts_;
};

}  // namespace

Refined refine(const Window& window, std::span<const float> loads, std::span<Part> owners,
               const Balance& balance, Random random, int threads) {
  STOKER_ASSERT(!balance.slack.empty());
  const Refiner refiner(window, loads, owners, balance, random.fork(0));
  Refined result;
  window.take_turns(
      owners, random.fork(1), threads, [&](Node node) { return refiner.propose(node); },
      [&](Node node, const Move& move) {
        result.cut += move.cut;
        if (refiner.commit(node, move)) result.gain += move.gain;
      });
  result.cut /= 2;
  return result;
}

}  // namespace stoker::partition
