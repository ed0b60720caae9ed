#include "core/paging.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "stoker/portable.h"

namespace stoker {

void prefer_huge_pages(std::span<const std::byte> memory, bool load) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, from Linux 6.1, which older headers lack.
  const auto address = reinterpret_cast<int64_t>(memory.data());
  const int64_t begin = round_up(address, kHugePage);
  const int64_t end = (address + std::ssize(memory)) / kHugePage * kHugePage;
  if (begin >= end) return;
  if (!load) {
    std::vector<unsigned char> pages((end - begin) / sysconf(_SC_PAGESIZE));
    if (mincore(reinterpret_cast<void*>(begin), end - begin, pages.data()) != 0 ||
        std::ranges::any_of(pages, [](unsigned char page) { return (page & 1) == 0; })) {
      return;
    }
  }
  for (const int advice : {MADV_HUGEPAGE, kCollapse}) {
    madvise(reinterpret_cast<void*>(begin), end - begin, advice);
  }
}

void page_singly(std::span<const std::byte> mapped) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack.
  const auto address = reinterpret_cast<int64_t>(mapped.data());
  const int64_t lead = address % sysconf(_SC_PAGESIZE);
  auto* const begin = reinterpret_cast<void*>(address - lead);
  if (madvise(begin, lead + mapped.size(), kPopulateRead) == 0) {
    madvise(begin, lead + mapped.size(), MADV_RANDOM);
  }
}

}  // namespace stoker
