#include "graph/partition/visits.h"

#include <algorithm>

#include "stoker/error.h"

namespace stoker::partition {

void spread_visits(const Window& window, std::span<const float> frontier, int64_t fanout,
                   double quantum, std::span<float> arrivals, Random random) {
  STOKER_ASSERT(std::ssize(frontier) == window.num_nodes() && arrivals.size() == frontier.size());
  struct Arrival {
    Node node;
    float amount;
  };
  constexpr size_t kBatch = 256;  // Their cache lines are asked for early, and come together.
  std::vector<Arrival> pending;
  const auto flush = [&] {
    for (const auto [node, amount] : pending) arrivals[node] += amount;
    pending.clear();
  };
  uint64_t slices = 0;
  for (const Slice& slice : window.slices()) {
    const Random starts = random.fork(slices++);
    for (Node node = window.first(); node < window.end(); ++node) {
      if (frontier[node] <= 0) continue;
      const std::span<const Node> list = window.list(slice, node);
      const auto degree = static_cast<double>(list.size());
      if (list.empty() || fanout == 0) continue;
      const double each =
          frontier[node] * (fanout < 0 ? 1 : std::min(1.0, static_cast<double>(fanout) / degree));
      const double amount = std::max(each, quantum), step = amount / each;
      double at = step * static_cast<double>(starts.bits(node) >> 32) * 0x1p-32;
      while (at < degree) {
        const Node source = slice.first_source + list[static_cast<size_t>(at)];
        __builtin_prefetch(&arrivals[source], 1);
        pending.push_back({source, static_cast<float>(amount)});
        if (pending.size() == kBatch) flush();
        at += step;
      }
    }
  }
  flush();
}

}  // namespace stoker::partition
