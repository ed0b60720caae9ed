// Sampling from edges that stay in their files. Only offsets and the lists of a cache are in
// memory. The samples are those that the same arrays give in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "stoker/buffer.h"
#include "stoker/neighbor_source.h"
#include "stoker/table.h"

namespace stoker {

// Packed values from `offset` on. The file is best opened with O_DIRECT, and stays the caller's.
struct FileArray {
  int file = -1;
  int64_t offset = 0;
  int64_t width = 0;  // Bytes of a value.

  explicit operator bool() const { return file >= 0; }
};

// Those of an `EdgeSet`'s arrays that it has. Ids take 4 or 8 bytes.
struct ListFiles {
  FileArray neighbors;
  FileArray edge_ids;
  FileArray cumulative_weights;
  FileArray repeats;
  FileArray times;
};

// The lists of one edge set that save the most reads for their size. Any number of threads may read
// it.
class ListCache {
 public:
  static constexpr int64_t kAbsent = -1;

  // Is called often during long work, which it may end by throwing.
  using Poll = std::function<void()>;

  // Reads lists that take at most `bytes`, chosen by how often a trial has expanded each node. Of
  // `csc` it reads only the offsets. Throws as a source's `draw` does.
  ListCache(const CscView& csc, const ListFiles& files, std::span<const uint16_t> visits,
            int64_t bytes, const Poll& poll);

  int64_t num_edges() const { return lists_.csc.num_edges; }
  int64_t bytes() const;

  // A row for each cached node, in the order of their ids.
  const EdgeSet& lists() const { return lists_; }
  int64_t row_of(int64_t node) const;

 private:
  void choose(const CscView& csc, int64_t bits_per_edge, std::span<const uint16_t> visits,
              int64_t room, const Poll& poll);
  void allocate(const CscView& csc, const ListFiles& files, const Poll& poll);
  void fill(const CscView& csc, const ListFiles& files, const Poll& poll);

  std::vector<CacheWord> index_;
  Buffer offsets_, neighbors_, edge_ids_, weights_, repeats_, times_;
  EdgeSet lists_;
};

// Sets `found[i]` to whether there is an edge from `sources[i]` to `destinations[i]`. Of `csc` it
// reads only the offsets, and damaged ones count as no edges.
void find_edges(const CscView& csc, const FileArray& neighbors, std::span<const int64_t> sources,
                std::span<const int64_t> destinations, std::span<bool> found);

struct DiskLists {
  ListFiles files;
  const ListCache* cache = nullptr;
};

// A source over the plan's offsets and these lists, by edge set. Its scratch memory is bounded at
// any degree. `draw` throws `std::system_error` for a failed read or a stop request, and
// `InputError` for a file that ends too soon or damaged offsets.
std::unique_ptr<NeighborSource> disk_source(SamplingPlan plan, std::vector<DiskLists> lists);

}  // namespace stoker
