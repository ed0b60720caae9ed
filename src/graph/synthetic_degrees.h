// The degree sequence of a synthetic graph.
#pragma once

#include <cstdint>
#include <vector>

namespace stoker {

// Nodes are ranked by falling degree. The ranks from `first_rank` up to the next run's have
// `degree`.
struct DegreeRun {
  int64_t first_rank;
  int64_t degree;
};

// A log-normal body, with a power-law tail of hubs that reaches `max_degree`. Degrees are at least
// 1 and sum to exactly `num_edges`. The last run is a sentinel, at rank `num_nodes`.
std::vector<DegreeRun> heavy_tailed_degrees(int64_t num_nodes, int64_t num_edges,
                                            int64_t median_degree, int64_t max_degree);

}  // namespace stoker
