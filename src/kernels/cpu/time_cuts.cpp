#include "kernels/cpu/time_cuts.h"

#include <utility>

#include "core/prefetch.h"

namespace stoker {

template <class Target>
std::span<const int64_t> TimeCuts::ends(const int64_t* times,
                                        std::span<const Neighborhood> neighborhoods,
                                        Target target) {
  searches_.resize(neighborhoods.size());
  ends_.resize(neighborhoods.size());
  Search* const searches = searches_.data();
  int64_t* const found = ends_.data();
  int64_t open = 0;
  for (int64_t node = 0; const auto [begin, degree] : neighborhoods) {
    found[node] = begin;
    searches[open] = {times + begin, degree, target(node), node};
    prefetch_to_l2(times + begin + degree / 2);
    open += static_cast<int64_t>(degree > 0);
    ++node;
  }
  // Nothing here branches on a time or a degree, neither of which can be predicted.
  while (open > 0) {
    const std::span before(searches, std::exchange(open, 0));
    for (Search search : before) {
      const int64_t half = search.count / 2;
      const auto past = static_cast<int64_t>(search.low[half] <= search.target);
      search.low += (half + 1) & -past;
      search.count = half + ((search.count - 2 * half - 1) & -past);
      prefetch_to_l2(search.low + search.count / 2);
      found[search.node] = search.low - times;
      searches[open] = search;
      open += static_cast<int64_t>(search.count > 0);
    }
  }
  return ends_;
}

void TimeCuts::cut(const Horizon& horizon, NodeKeys form, std::span<const int64_t> keys,
                   std::span<Neighborhood> neighborhoods) {
  const auto lasts = ends(horizon.times, neighborhoods,
                          [&](int64_t i) { return horizon.deadline(form.group_of(keys[i])); });
  for (int64_t i = 0; Neighborhood & around : neighborhoods) {
    around = horizon.between(around.begin, lasts[i++]);
  }
  if (horizon.window == Horizon::kNoWindow) return;
  const auto begins = ends(horizon.times, neighborhoods,
                           [&](int64_t i) { return horizon.expiry(form.group_of(keys[i])); });
  for (int64_t i = 0; Neighborhood & around : neighborhoods) {
    around = horizon.between(begins[i++], around.begin + around.degree);
  }
}

}  // namespace stoker
