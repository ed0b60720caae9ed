// Draws one hop's edges on the CPU. Nearly every read misses the cache, so the work is split into
// passes: picking an edge requests its memory, which has arrived by the time it is fetched.
#pragma once

#include <span>
#include <vector>

#include "core/scratch.h"
#include "kernels/common/expansion.h"
#include "kernels/cpu/lowest_keys.h"
#include "stoker/neighbor_source.h"

namespace stoker {

// The edges of one edge set in a growing sample.
struct EdgeList {
  explicit EdgeList(BufferPool& pool) : sources(pool), ids(pool), destinations(pool) {}

  Scratch<int64_t> sources;  // Keys when fetched, local ids once de-duplicated.
  Scratch<int64_t> ids;      // CSC positions when picked, edge ids once fetched.
  Scratch<int32_t> destinations;

  int64_t size() const { return ids.size(); }

  void resize(int64_t size) {
    sources.resize(size);
    ids.resize(size);
    destinations.resize(size);
  }

  // Keeps, of the edges from `first` on, those whose index `keep` accepts.
  template <class Predicate>
  void filter(int64_t first, Predicate keep) {
    int64_t kept = first;
    for (int64_t e = first; e < size(); ++e) {
      if (!keep(e)) continue;
      sources[kept] = sources[e];
      ids[kept] = ids[e];
      destinations[kept++] = destinations[e];
    }
    resize(kept);
  }
};

// What draws need between one node and the next.
struct DrawScratch {
  Buffer taken;  // A bit per edge of one node; all clear between nodes.
  LowestKeys lowest;
};

// Writes the positions of a draw without weights or LABOR, for a node that does not give all.
void pick_uniformly(const Draw& draw, Neighborhood around, Random random, int64_t* positions,
                    DrawScratch& scratch);

class Expander {
 public:
  // How many nodes to expand at a time, so that what each pass touches stays in cache for the next.
  static int64_t tile_size(const Draw& draw);

  // These append edges. They return false, having appended some, if the list would pass
  // `kMostSampled`, and throw `InputError` for damaged topology.

  // Draws for `keys[first]` up to `keys[last]`, whose places are their local ids.
  [[nodiscard]] bool draw(const Expansion& expansion, const CscView& csc,
                          std::span<const int64_t> keys, int64_t first, int64_t last,
                          EdgeList& edges);

  // The same for part of a frontier. An edge's destination is its node's place in that.
  [[nodiscard]] bool draw(const Expansion& expansion, const CscView& csc, const Frontier& frontier,
                          int64_t first, int64_t last, EdgeList& edges);

 private:
  template <class Rows>
  bool draw_rows(const Expansion& expansion, const Rows& rows, int64_t first, int64_t last,
                 EdgeList& edges);

  DrawScratch scratch_;
  std::vector<Neighborhood> tile_;
  std::vector<int64_t> tile_times_;
};

// From `first_edge` on, drops the excluded edges, and turns the others' sources into keys.
void admit(const Expansion& expansion, std::span<const int64_t> keys, int64_t first_edge,
           EdgeList& edges);

}  // namespace stoker
