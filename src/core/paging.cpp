#include "core/paging.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "stoker/portable.h"

namespace stoker {

bool is_resident(std::span<const std::byte> memory) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<int64_t>(memory.data());
  const int64_t size = address % page + std::ssize(memory);
  std::vector<unsigned char> pages(ceil_div(size, page));
  return mincore(reinterpret_cast<void*>(address / page * page), size, pages.data()) == 0 &&
         std::ranges::all_of(pages, [](unsigned char state) { return (state & 1) != 0; });
}

void prefer_huge_pages(std::span<const std::byte> memory, bool load) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, from Linux 6.1, which older headers lack.
  const auto address = reinterpret_cast<int64_t>(memory.data());
  const int64_t begin = round_up(address, kHugePage);
  const int64_t end = (address + std::ssize(memory)) / kHugePage * kHugePage;
  if (begin >= end) return;
  if (!load && !is_resident(memory.subspan(begin - address, end - begin))) return;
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
