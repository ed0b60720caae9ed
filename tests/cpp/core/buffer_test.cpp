#include "stoker/buffer.h"

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "core/threads.h"

namespace stoker {
namespace {

TEST(BufferPool, ReusesMemoryOnlyOnceItsBufferIsGone) {
  const auto pool = BufferPool::create();
  Buffer first = pool->acquire(3 << 20);
  const std::byte* const memory = first.data();
  const Buffer second = pool->acquire(3 << 20);
  EXPECT_NE(second.data(), memory);
  first = Buffer();
  EXPECT_NE(pool->acquire(100).data(), memory);
  EXPECT_EQ(pool->acquire((3 << 20) + 1000).data(), memory);
}

TEST(BufferPool, KeepsABoundedNumberOfIdleBlocks) {
  const auto pool = BufferPool::create();
  pool->keep(3);
  std::vector<Buffer> held(50);
  for (Buffer& buffer : held) buffer = pool->acquire(100);
  held.clear();
  EXPECT_EQ(pool->idle_bytes(), 3 * 4096);
}

TEST(BufferPool, ABufferOutlivesItsPool) {
  const Buffer buffer = BufferPool::create()->acquire(64);
  std::memset(buffer.data(), 7, 64);
  EXPECT_EQ(buffer.as<uint8_t>().back(), 7);
}

TEST(BufferPoolThreads, NoTwoBuffersShareMemory) {
  const auto pool = BufferPool::create();
  parallel_for(2000, 4, [&](int64_t i) {
    const Buffer buffer = pool->acquire(8 + i % 7 * 3000);
    buffer.as<int64_t>()[0] = i;
    const Buffer other = pool->acquire(8);
    other.as<int64_t>()[0] = -1;
    EXPECT_EQ(buffer.as<int64_t>()[0], i);
  });
}

}  // namespace
}  // namespace stoker
