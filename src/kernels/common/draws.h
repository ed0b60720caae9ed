// The kinds of draw: which of a node's edges one hop takes. The CPU and the GPU compile their loops
// for each policy here, so they draw alike, and a new kind needs only this file.
//
// A policy has `takes_all` and `count`, and for a node that does not give all its edges, one of
//   edge(around, random, j)           the CSC position of draw j, found without the others;
//   edges(around, random, positions)  all of them, where each depends on those before;
//   key(sources, around, random, j)   a key for edge j, where those with the lowest are drawn.
#pragma once

#include <cstdint>

#include "core/random.h"
#include "core/search.h"
#include "kernels/common/neighbors.h"
#include "stoker/sampling.h"

namespace stoker {

// What the plan asks of one hop over one edge set.
struct Draw {
  int64_t fanout = 0;
  bool replace = false;
  const uint64_t* cumulative_weights = nullptr;
  bool labor = false;
  uint64_t lottery = 0;  // Decides LABOR's tickets.
  const uint32_t* repeats = nullptr;

  STOKER_HOST_DEVICE bool takes_all(Neighborhood around) const {
    return fanout == kAllNeighbors || around.degree == 0 || (!replace && around.degree <= fanout);
  }

  STOKER_HOST_DEVICE int64_t count(Neighborhood around) const {
    return takes_all(around) ? around.degree : fanout;
  }
};

template <class Policy>
concept DrawsEdgeByEdge = requires {
  &Policy::edge;
};

template <class Policy>
concept DrawsByKey = requires {
  &Policy::key;
};

// Floyd's algorithm takes `fanout` of `degree` edges uniformly in `fanout` steps. Step j proposes
// an edge up to and including its spare one, and takes the spare if the proposal is taken already.
struct FloydSteps {
  Random random;
  int64_t first_spare;  // degree - fanout

  STOKER_HOST_DEVICE int64_t spare(int64_t j) const { return first_spare + j; }
  STOKER_HOST_DEVICE int64_t proposal(int64_t j) const { return random.below(spare(j) + 1, j); }

  // What step j takes, found without the results of the others, so that steps can run in parallel.
  // A proposal is taken already if it was made before, or is the spare of a step that needed it.
  STOKER_HOST_DEVICE int64_t result(int64_t j) const {
    for (int64_t step = j;;) {
      const int64_t wanted = proposal(step);
      for (int64_t i = 0; i < step; ++i) {
        if (proposal(i) == wanted) return spare(j);
      }
      const int64_t owner = wanted - first_spare;
      if (owner < 0 || owner == step) return proposal(j);
      step = owner;
    }
  }
};

struct WithoutReplacement : Draw {
  STOKER_HOST_DEVICE FloydSteps steps(Neighborhood around, Random random) const {
    return {random, around.degree - fanout};
  }

  STOKER_HOST_DEVICE int64_t edge(Neighborhood around, Random random, int64_t j) const {
    return around.begin + steps(around, random).result(j);
  }
};

struct WithReplacement : Draw {
  STOKER_HOST_DEVICE static int64_t edge(Neighborhood around, Random random, int64_t j) {
    return around.begin + random.below(around.degree, j);
  }
};

// Without replacement each draw is among the edges that remain, and the positions ascend.
struct ByWeight : Draw {
  STOKER_HOST_DEVICE void edges(Neighborhood around, Random random, int64_t* positions) const {
    edges_among(cumulative_weights, around, random, positions);
  }

  // `starts` is a pointer to the running sums, or acts as one.
  template <class Sums>
  STOKER_HOST_DEVICE void edges_among(Sums starts, Neighborhood around, Random random,
                                      int64_t* positions) const {
    const uint64_t origin = starts[around.begin];  // The sums wrap around, but not within a node.
    uint64_t remaining = starts[around.begin + around.degree] - origin;
    for (int64_t j = 0; j < fanout; ++j) {
      uint64_t point = multiply_high(random.bits(j), remaining);
      int64_t place = replace ? j : 0;
      for (; place < j && starts[positions[place]] - origin <= point; ++place) {
        point += starts[positions[place] + 1] - starts[positions[place]];  // Steps over one taken.
      }
      const int64_t chosen =
          around.begin + last_not_above(starts + around.begin, around.degree, point, origin);
      for (int64_t i = j; i > place; --i) positions[i] = positions[i - 1];
      positions[place] = chosen;
      if (!replace) remaining -= starts[chosen + 1] - starts[chosen];
    }
  }
};

// LABOR-0 with an exact fanout (Balın and Çatalyürek, 2023). Each source has one ticket for the
// whole hop, and a node takes its edges with the lowest, so nodes agree on common neighbours. An
// edge that repeats another gets its own, which leaves every node's draw uniform.
struct Labor : Draw {
  // It has 32 bits because those are the lanes that SIMD can multiply.
  STOKER_HOST_DEVICE uint32_t ticket(int64_t source) const {
    uint32_t bits = (static_cast<uint32_t>(source) ^ static_cast<uint32_t>(lottery)) * 0x9e3779b1U;
    bits = (bits ^ (bits >> 15)) + static_cast<uint32_t>(lottery >> 32);
    bits = (bits ^ static_cast<uint32_t>(source >> 32)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16);
  }

  STOKER_HOST_DEVICE static uint32_t own_ticket(Random random, int64_t j) {
    return static_cast<uint32_t>(random.bits(j));
  }

  STOKER_HOST_DEVICE static uint64_t key_of(uint32_t ticket, int64_t j) {
    return uint64_t{ticket} << 32 | static_cast<uint32_t>(j);
  }
  STOKER_HOST_DEVICE static int64_t edge_of(uint64_t key) { return static_cast<uint32_t>(key); }

  STOKER_HOST_DEVICE uint64_t key(Ids sources, Neighborhood around, Random random,
                                  int64_t j) const {
    const int64_t at = around.begin + j;
    const bool repeat = repeats != nullptr && (repeats[at >> 5] >> (at & 31) & 1) != 0;
    return key_of(repeat ? own_ticket(random, j) : ticket(sources[at]), j);
  }
};

// Calls `visitor` with the policy for `draw`.
template <class Visitor>
decltype(auto) with_policy(const Draw& draw, Visitor&& visitor) {
  if (draw.labor) return visitor(Labor{draw});
  if (draw.cumulative_weights != nullptr) return visitor(ByWeight{draw});
  if (draw.replace) return visitor(WithReplacement{draw});
  return visitor(WithoutReplacement{draw});
}

}  // namespace stoker
