#include "graph/partition/window.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "stoker/error.h"

namespace stoker::partition {
namespace {

bool is_sound(const Slice& slice) {
  const auto count = static_cast<uint32_t>(slice.num_sources);
  uint32_t strays = 0;  // With no early exit, the loop is vectorised.
  for (const Node neighbor : slice.neighbors) strays |= static_cast<uint32_t>(neighbor) >= count;
  return strays == 0 && slice.offsets.front() >= 0 && std::ranges::is_sorted(slice.offsets) &&
         slice.offsets.back() - slice.offsets.front() == std::ssize(slice.neighbors);
}

}  // namespace

Window::Window(Node num_nodes, Node first, Node size, std::vector<Slice> slices)
    : num_nodes_(num_nodes), first_(first), size_(size), slices_(std::move(slices)) {
  STOKER_ASSERT(first >= 0 && size >= 0 && size <= num_nodes - first);
  for (const Slice& slice : slices_) {
    STOKER_ASSERT(std::ssize(slice.offsets) == int64_t{size} + 1);
    STOKER_ASSERT(slice.weights.empty() || slice.weights.size() == slice.neighbors.size());
    STOKER_ASSERT(slice.first_source >= 0 && slice.num_sources <= num_nodes - slice.first_source);
    if (!is_sound(slice)) {
      throw InputError(
          "the graph is damaged: some edges are out of range; check its store with `stoker info "
          "--verify`");
    }
  }
}

uint64_t skew(const Window& window, int threads) {
  std::atomic<uint64_t> total = 0;
  window.in_parallel(threads, [&](Node begin, Node end) {
    uint64_t sum = 0;
    for (Node node = begin; node < end; ++node) {
      const auto target = static_cast<uint64_t>(node);
      window.for_each_edge(node, [&](uint64_t source, uint32_t /*weight*/) {
        sum += mix(source << 32 | target) - mix(target << 32 | source);
      });
    }
    total += sum;
  });
  return total;
}

Cut count_cut(const Window& window, std::span<const Part> owners, int threads) {
  STOKER_ASSERT(std::ssize(owners) == window.num_nodes());
  std::atomic<int64_t> edges = 0, loops = 0;
  window.in_parallel(threads, [&](Node begin, Node end) {
    Cut cut;
    for (Node node = begin; node < end; ++node) {
      window.for_each_edge(node, [&](Node neighbor, uint32_t /*weight*/) {
        cut.edges += owners[neighbor] != owners[node];
        cut.loops += neighbor == node;
      });
    }
    edges += cut.edges;
    loops += cut.loops;
  });
  return {edges, loops};
}

}  // namespace stoker::partition
