// Graphs with the shape of real ones, any part of which is computed without the rest.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/random.h"
#include "graph/permutation.h"
#include "graph/synthetic_degrees.h"

namespace stoker {

struct SyntheticShape {
  int64_t num_nodes;
  int64_t num_edges;  // Directed: each pair of neighbours counts twice.
  int64_t median_degree;
  int64_t max_degree;
  int64_t num_features;
  int64_t num_classes;
  double homophily;  // The share of edges inside a class.
  double signal;     // The length of a class's centroid, in standard deviations of the noise.
};

// A symmetric configuration model with planted classes, in memory that does not grow with its size.
//
// A node has one stub per edge: most in its class's pool, the rest in a pool common to all. A keyed
// permutation pairs the stubs of each pool. So an edge may repeat or be a self loop, as in any
// configuration model.
//
// Each method fills `out` for the nodes from `first` on, and may be called from any thread.
class SyntheticGraph {
 public:
  SyntheticGraph(const SyntheticShape& shape, uint64_t seed);

  void degrees(int64_t first, std::span<int64_t> out) const;
  void labels(int64_t first, std::span<int64_t> out) const;
  // Each node's place in a random order of all nodes, from which splits are cut.
  void places(int64_t first, std::span<int64_t> out) const;
  // `offsets` holds those nodes' CSC offsets, and the one after.
  void neighbors(int64_t first, std::span<const int64_t> offsets, std::span<int32_t> out,
                 int threads) const;
  // Rows of a class centroid plus noise of variance 1.
  void features(int64_t first, std::span<float> out, int threads) const;

 private:
  // The stubs of the ranks `first_rank`, `first_rank + stride` and so on, in that order.
  struct Pool {
    struct Run {
      int64_t first_stub;
      int64_t first_member;
      int64_t stubs_each;
    };

    int64_t stub_of(int64_t rank, size_t run) const;
    int64_t partner_of(int64_t stub) const;
    int64_t owner_of(int64_t stub) const;

    int64_t first_rank;
    int64_t stride;
    std::vector<Run> runs;  // One per degree run, the sentinel included.
    Permutation pairing;
  };

  Pool make_pool(int64_t index) const;
  int64_t stubs_in_class(int64_t degree) const;
  int64_t class_of(int64_t rank) const { return rank % shape_.num_classes; }
  size_t run_of(int64_t rank) const;
  void check_range(int64_t first, size_t count) const;

  SyntheticShape shape_;
  Random random_;
  std::vector<DegreeRun> runs_;
  Permutation id_of_rank_;
  std::vector<Pool> pools_;  // One per class, then the common one.
  std::vector<float> centroids_;
};

}  // namespace stoker
