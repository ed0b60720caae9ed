// Advice to the kernel on memory that will be read at random.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stoker {

inline constexpr int64_t kHugePage = 2 << 20;

// Whether all of it can be read without waiting for a disk.
bool is_resident(std::span<const std::byte> memory);

// Asks the kernel to move someone else's memory onto huge pages, which makes random reads of it
// much faster. The contents do not change, and nothing happens where the kernel cannot do it.
// Memory that is not all resident may be a file larger than RAM, so it is left alone unless `load`.
void prefer_huge_pages(std::span<const std::byte> memory, bool load);

// Reads a mapped file in, and then stops the kernel from reading ahead in it. Otherwise a random
// read of an evicted page brings in a hundred others, which evict as many more. Needs Linux 5.14.
void page_singly(std::span<const std::byte> mapped);

}  // namespace stoker
