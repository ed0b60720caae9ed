// The two ways to have many reads under way: io_uring, and a pool of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace stoker {

// Reads finish in the order in which they started. One thread at a time may use it.
class ReadQueue {
 public:
  // The most reads that may be started and not finished.
  static constexpr int kDepth = 256;

  virtual ~ReadQueue() = default;

  virtual void start(int file, int64_t offset, std::span<std::byte> to) = 0;

  // Waits for the oldest read. Returns the bytes that it read, or minus its errno.
  virtual int64_t finish() = 0;
};

// Null if io_uring is not to be had. Reads into `memory`, which must outlive it, are the cheapest.
std::unique_ptr<ReadQueue> make_ring_queue(std::span<std::byte> memory);

// All such queues of a process share one pool.
std::unique_ptr<ReadQueue> make_thread_queue();

}  // namespace stoker
