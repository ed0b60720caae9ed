#include <vector>

#include "stoker/error.h"
#include "stoker/table.h"

namespace stoker {

void choose_cached_rows(std::span<const uint16_t> visits, std::span<int64_t> ids,
                        std::span<CacheWord> index) {
  STOKER_ASSERT(ids.size() <= visits.size() && ids.size() <= UINT32_MAX);
  STOKER_ASSERT(std::ssize(index) == ceil_div(std::ssize(visits), 32));
  std::vector<int64_t> rows_with(UINT16_MAX + 1);
  for (const uint16_t count : visits) ++rows_with[count];
  // All rows visited more often than the threshold fit, and `ties` of those visited that often.
  int threshold = UINT16_MAX;
  int64_t ties = std::ssize(ids);
  while (ties > rows_with[threshold]) ties -= rows_with[threshold--];

  uint32_t chosen = 0;
  for (int64_t id = 0; id < std::ssize(visits); ++id) {
    CacheWord& word = index[id / 32];
    if (id % 32 == 0) word = {0, chosen};
    if (visits[id] > threshold || (visits[id] == threshold && ties-- > 0)) {
      word.cached |= 1U << (id % 32);
      ids[chosen++] = id;
    }
  }
}

}  // namespace stoker
