// Sampling and gathering over a graph of which each rank holds one part. Ids are the whole graph's,
// and so are the results. The caller brings the way to the other ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "stoker/buffer.h"
#include "stoker/sampling.h"
#include "stoker/table.h"

namespace stoker {

// One rank's end of a group, for one thread at a time. A rank that throws between two exchanges
// leaves the others waiting in the next, so its caller must tell them.
class Peers {
 public:
  using Messages = std::vector<std::span<const std::byte>>;

  Peers(int rank, int size, std::shared_ptr<BufferPool> pool)
      : rank(rank), size(size), pool(std::move(pool)) {}
  virtual ~Peers() = default;

  // Collective. Sends the next `sizes[r]` bytes to each rank r, this one included. Returns each
  // rank's message, which lasts until the next call, and is aligned as if all lay side by side.
  virtual Messages exchange(Buffer sent, std::span<const int64_t> sizes) = 0;

  const int rank;
  const int size;
  const std::shared_ptr<BufferPool> pool;  // For messages.
};

// Which nodes' rows a part holds, in the order of their ids.
struct HeldNodes {
  std::span<const uint8_t> owners;  // By node.
  const CacheWord* index = nullptr;
};

// Which lists of an edge set a part holds, in the order of their destinations.
struct HeldLists {
  std::span<const uint8_t> owners;  // By destination.
  int64_t num_edges = 0;            // Of the whole set.
  const int64_t* whole_offsets = nullptr;
  const int64_t* held_offsets = nullptr;  // A list that is held elsewhere is empty.
};

// The plan of the whole graph, for one `Sampler`, whose `sample` is then collective: each round is
// one request and one reply. `held` has this part's edges, with their places in it as their ids,
// and the same options on every rank. `lists` is by edge set.
SamplingPlan parted_plan(SamplingPlan held, std::vector<HeldLists> lists,
                         std::shared_ptr<Peers> peers);

// Some rows of an attribute of nodes or of edges.
struct PartedGather {
  TableView held;
  std::variant<HeldNodes, HeldLists> holding;
  Encoding encoding = Encoding::kBytes;  // Of the gathered rows. They travel as they are stored.
  std::span<const int64_t> ids;
  // Empty, or for each id of an edge its likely destination, which saves a search.
  std::span<const int64_t> destinations;
  bool repeats = false;  // Whether so many ids repeat that it pays to ask for each once.
};

// Collective: one request and one reply for all the gathers, which must be of the same attributes
// on every rank. Throws what `gather` throws, and `InputError` for a damaged part or message.
std::vector<Buffer> gather_parted(std::span<const PartedGather> gathers, Peers& peers,
                                  BufferPool& pool);

}  // namespace stoker
