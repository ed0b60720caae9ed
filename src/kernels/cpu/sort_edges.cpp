#include "kernels/cpu/sort_edges.h"

#include <algorithm>
#include <numeric>

#include "stoker/error.h"
#include "stoker/portable.h"

namespace stoker::layers {
namespace {

[[noreturn]] void reject(int row, int64_t edge, int64_t id, int64_t count) {
  throw InputError(concat("edge_index[", row, ", ", edge, "] is ", id, ", but there are ", count,
                          row == 0 ? " source" : " target", " nodes, numbered from 0"));
}

}  // namespace

void sort_edges(const EdgeSort& op) {
  const int64_t num_edges = std::ssize(op.sources), num_targets = std::ssize(op.offsets) - 1;
  const auto kept = [keep = op.keep](int64_t edge) { return keep == nullptr || keep[edge]; };

  // Each offset first marks where its target's edges end, and moves back as they are placed.
  std::fill(op.offsets.begin(), op.offsets.end(), 0);
  for (int64_t edge = 0; edge < num_edges; ++edge) {
    const int64_t source = op.sources[edge], target = op.targets[edge];
    if (kept(edge) && !in_range(source, op.num_sources)) reject(0, edge, source, op.num_sources);
    if (kept(edge) && !in_range(target, num_targets)) reject(1, edge, target, num_targets);
    ++op.offsets[kept(edge) ? target : num_targets];
  }
  std::partial_sum(op.offsets.begin(), op.offsets.end(), op.offsets.begin());
  for (int64_t edge = num_edges - 1; edge >= 0; --edge) {
    const int64_t target = kept(edge) ? op.targets[edge] : num_targets;
    const int64_t place = --op.offsets[target];
    op.sorted_sources[place] = kept(edge) ? op.sources[edge] : 0;
    op.sorted_targets[place] = target;
    op.order[place] = edge;
  }
}

bool find_offsets(std::span<const int64_t> sources, std::span<const int64_t> targets,
                  int64_t num_sources, std::span<int64_t> offsets) {
  const int64_t num_targets = std::ssize(offsets) - 1;
  // A target's last edge leaves its end, and one with none takes that before it.
  std::ranges::fill(offsets, 0);
  for (int64_t edge = 0, last = 0; edge < std::ssize(targets); last = targets[edge++]) {
    if (targets[edge] < last) return false;
    if (targets[edge] >= num_targets) continue;
    if (!in_range(sources[edge], num_sources)) return false;
    offsets[targets[edge] + 1] = edge + 1;
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin(), std::ranges::max);
  return true;
}

}  // namespace stoker::layers
