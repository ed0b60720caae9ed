// Applies a horizon to many nodes at once on the CPU. One binary search is a chain of cache misses,
// so all of them advance a step at a time, and each asks for its next line while the others run.
#pragma once

#include <span>
#include <vector>

#include "kernels/common/horizon.h"
#include "kernels/common/node_keys.h"

namespace stoker {

class TimeCuts {
 public:
  // What `Horizon::cut` gives for each of the neighbourhoods, whose nodes have these keys.
  void cut(const Horizon& horizon, NodeKeys form, std::span<const int64_t> keys,
           std::span<Neighborhood> neighborhoods);

 private:
  struct Search {
    const int64_t* low;
    int64_t count;
    int64_t target;
    int64_t node;
  };

  // For each neighbourhood, the position of its first edge after `target(node)`.
  template <class Target>
  std::span<const int64_t> ends(const int64_t* times, std::span<const Neighborhood> neighborhoods,
                                Target target);

  std::vector<Search> searches_;
  std::vector<int64_t> ends_;
};

}  // namespace stoker
