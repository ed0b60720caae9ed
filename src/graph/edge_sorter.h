// Builds a CSC that may be larger than memory, by an external merge sort.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace stoker {

// Takes edges in any order and gives them back grouped by target, whatever the degrees are. Add all
// edges, then read. Edges are sorted in runs of bounded length, so no call takes long
// and a caller can stop between calls. Not thread-safe.
class EdgeSorter {
 public:
  struct Options {
    int64_t values_per_edge;
    // False: a target's edges keep the order in which they were added.
    // True: they are sorted by source, and of equal edges only the first is kept.
    bool distinct;
    int64_t memory_bytes;
    int scratch_file;  // An empty file, open to read and write, which the caller keeps open.
  };

  // How much of each array a read filled. Both are 0 at the end.
  struct Filled {
    int64_t offsets;
    int64_t edges;
  };

  explicit EdgeSorter(const Options& options);
  ~EdgeSorter();

  // `values` has a row per edge. Throws InputError for an id outside [0, 2^31).
  void add(std::span<const int64_t> sources, std::span<const int64_t> targets,
           std::span<const float> values);

  // Continues the CSC's three arrays, stopping when `offsets` or `neighbors` is full. `num_targets`
  // exceeds every target, and is the same in every call.
  Filled read(int64_t num_targets, std::span<int64_t> offsets, std::span<int32_t> neighbors,
              std::span<float> values);

 private:
  class Runs;
  class Merge;

  Options options_;
  std::unique_ptr<Runs> runs_;
  std::unique_ptr<Merge> merge_;
  int64_t next_target_ = 0;  // The first whose offset has not been read.
  int64_t edges_read_ = 0;
};

}  // namespace stoker
