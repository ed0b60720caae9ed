#include "stoker/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "core/page_lock.h"
#include "core/paging.h"
#include "core/poison.h"
#include "stoker/portable.h"

namespace stoker {
namespace {

constexpr int64_t kPage = 4096;

int64_t whole_pages(int64_t size) {
  return round_up(std::max<int64_t>(size, 1), size >= kHugePage / 2 ? kHugePage : kPage);
}

// One lock for all pools, held across fork() so that a child never inherits it taken.
std::mutex& pools_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace

// An anonymous mapping, on huge pages if it is large enough for them.
class Block {
 public:
  Block(int64_t size, int pin_for_device, bool pooled) : capacity_(whole_pages(size)) {
    const int64_t alignment = capacity_ >= kHugePage ? kHugePage : kPage;
    mapped_ = capacity_ + alignment - kPage;
    mapping_ = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    data_ = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<int64_t>(mapping_), alignment));
    if (alignment == kHugePage) madvise(data_, capacity_, MADV_HUGEPAGE);
    if (pin_for_device == Buffer::kPageable) return;
    // fork() copies private pages that are pinned. Before Linux 5.9 it shares them instead, and the
    // parent's next write moves the parent to a page that the GPU does not see.
    if (pooled) {
      madvise(data_, capacity_, MADV_WIPEONFORK);
    } else {
      share_with_children();
    }
    lock_.emplace(data_, capacity_, pin_for_device, !pooled);
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    lock_.reset();
    expose(capacity_);
    munmap(mapping_, mapped_);
  }

  int64_t capacity() const { return capacity_; }
  bool device_readable() const { return lock_ && lock_->device_readable(); }

  // The first `size` bytes. Under ASan, touching the rest is an error.
  std::byte* expose(int64_t size) {
    poison_past(data_, size, capacity_);
    return data_;
  }

 private:
  void share_with_children() {
    constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(data_, capacity_, PROT_READ | PROT_WRITE, kFlags, -1, 0) == MAP_FAILED) {
      munmap(mapping_, mapped_);
      throw std::bad_alloc();
    }
    // Shared memory gets a huge page only by request, and only where it has a page already.
    for (int64_t offset = 0; offset < capacity_; offset += kHugePage) data_[offset] = std::byte{0};
    prefer_huge_pages({data_, static_cast<size_t>(capacity_)}, true);
  }

  int64_t capacity_;
  int64_t mapped_;
  void* mapping_;
  std::byte* data_;
  std::optional<PageLock> lock_;
};

Buffer::Buffer() = default;

Buffer::Buffer(int64_t size, int pin_for_device)
    : Buffer(std::make_unique<Block>(size, pin_for_device, false), size, {}) {}

Buffer::Buffer(std::unique_ptr<Block> block, int64_t size, std::weak_ptr<BufferPool> pool)
    : block_(std::move(block)), pool_(std::move(pool)), data_(block_->expose(size)), size_(size) {}

Buffer::Buffer(Buffer&& other) noexcept {
  *this = std::move(other);
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(block_, other.block_);
  std::swap(pool_, other.pool_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Buffer::~Buffer() {
  if (const auto pool = pool_.lock()) pool->release(std::move(block_));
}

bool Buffer::device_readable() const {
  return block_ && block_->device_readable();
}

BufferPool::BufferPool(int pin_for_device) : pin_for_device_(pin_for_device) {}

BufferPool::~BufferPool() = default;

std::shared_ptr<BufferPool> BufferPool::create(int pin_for_device) {
  return std::shared_ptr<BufferPool>(new BufferPool(pin_for_device));
}

Buffer BufferPool::acquire(int64_t size) {
  std::unique_ptr<Block> block;
  {
    const std::lock_guard lock(pools_mutex());
    // The tightest fit, and of those the one most likely to be still in cache.
    auto best = idle_.end();
    int64_t largest = 2 * whole_pages(size);
    for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
      const int64_t capacity = (*idle)->capacity();
      if (capacity >= size && capacity <= largest) {
        best = idle;
        largest = capacity;
      }
    }
    if (best != idle_.end()) {
      block = std::move(*best);
      idle_.erase(best);
    }
  }
  // The headroom lets one block serve batches whose sizes differ a little.
  if (!block) block = std::make_unique<Block>(size + size / 8, pin_for_device_, true);
  return {std::move(block), size, weak_from_this()};
}

void BufferPool::keep(int64_t blocks) {
  const std::lock_guard lock(pools_mutex());
  // Unlocking pages can stall the GPU, so a pinned pool keeps blocks for rare sizes too.
  most_idle_ = pin_for_device_ == Buffer::kPageable ? blocks : 8 * blocks;
}

int64_t BufferPool::idle_bytes() const {
  const std::lock_guard lock(pools_mutex());
  int64_t bytes = 0;
  for (const auto& block : idle_) bytes += block->capacity();
  return bytes;
}

void BufferPool::release(std::unique_ptr<Block> block) {
  block->expose(0);
  std::vector<std::unique_ptr<Block>> surplus;  // Unmapped once the lock is released.
  const std::lock_guard lock(pools_mutex());
  idle_.push_back(std::move(block));
  while (idle_.size() > most_idle_) {
    surplus.push_back(std::move(idle_.front()));
    idle_.erase(idle_.begin());
  }
}

}  // namespace stoker
