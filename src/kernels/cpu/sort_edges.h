// The stable sort by target that puts edges in the order the layers' kernels read. It is a counting
// sort on one thread, made for batches; on a GPU, torch's radix sort does the same.
#pragma once

#include <cstdint>
#include <span>

namespace stoker::layers {

struct EdgeSort {
  std::span<const int64_t> sources;
  std::span<const int64_t> targets;
  const bool* keep;  // Null for all. The others become padding at the end: source 0, no target.
  int64_t num_sources;

  std::span<int64_t> offsets;  // One more than there are targets.
  std::span<int64_t> sorted_sources;
  std::span<int64_t> sorted_targets;
  std::span<int64_t> order;  // Where each sorted edge stood.
};

// Throws InputError if an edge that is kept has an id out of range.
void sort_edges(const EdgeSort& op);

// Whether the edges need no sort: those into the targets of `offsets` come first, in order and from
// sources that exist. If so, it has written the offsets.
bool find_offsets(std::span<const int64_t> sources, std::span<const int64_t> targets,
                  int64_t num_sources, std::span<int64_t> offsets);

}  // namespace stoker::layers
