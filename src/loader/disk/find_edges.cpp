#include <algorithm>

#include "kernels/common/neighbors.h"
#include "loader/disk/slices.h"
#include "stoker/disk_lists.h"
#include "stoker/error.h"

namespace stoker {

void find_edges(const CscView& csc, const FileArray& neighbors, std::span<const int64_t> sources,
                std::span<const int64_t> destinations, std::span<bool> found) {
  STOKER_ASSERT(sources.size() == found.size() && destinations.size() == found.size());
  Slices slices;
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    STOKER_ASSERT(in_range(destinations[i], csc.num_destinations));
    found[i] = false;
    const auto [begin, degree] = edges_in_row(csc, destinations[i]);
    for (int64_t done = 0; done < degree; done += kLongestSlice) {
      slices.add({begin + done, std::min(kLongestSlice, degree - done), i});
    }
  }
  slices.read(neighbors, {}, [&](const Slice& slice, const std::byte* values) {
    ids_in(neighbors, values).visit([&]<class Id>(const Id* list) {
      found[slice.tag] |=
          std::count(list, list + slice.count, static_cast<Id>(sources[slice.tag])) > 0;
    });
  });
}

}  // namespace stoker
