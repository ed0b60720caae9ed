#include "core/read_queue.h"

#ifdef STOKER_HAS_LIBURING

#include <liburing.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

namespace stoker {
namespace {

// Reads that share a system call, and with it the device's doorbell.
constexpr unsigned kReadsPerCall = 32;

class RingQueue : public ReadQueue {
 public:
  RingQueue(const io_uring& ring, std::span<std::byte> memory) : ring_(ring) {
    // This spares each read the pinning of its pages. It counts against RLIMIT_MEMLOCK.
    const iovec pages{memory.data(), memory.size()};
    if (io_uring_register_buffers(&ring_, &pages, 1) == 0) registered_ = memory;
  }
  RingQueue(const RingQueue&) = delete;
  RingQueue& operator=(const RingQueue&) = delete;
  ~RingQueue() override { io_uring_queue_exit(&ring_); }

  void start(int file, int64_t offset, std::span<std::byte> to) override {
    io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
    const auto size = static_cast<unsigned>(std::min<size_t>(to.size(), 1 << 30));
    if (to.data() >= registered_.data() && to.data() < registered_.data() + registered_.size()) {
      io_uring_prep_read_fixed(entry, file, to.data(), size, offset, 0);
    } else {
      io_uring_prep_read(entry, file, to.data(), size, offset);
    }
    entry->user_data = started_++ % kDepth;
  }

  int64_t finish() override {
    std::optional<int>& result = results_[finished_ % kDepth];
    // The disk is sent more before it runs dry, however few and long the reads are.
    const auto share = std::clamp<unsigned>((started_ - finished_) / 4, 1, kReadsPerCall);
    if (result && io_uring_sq_ready(&ring_) >= share) submit_and_wait(0);
    while (!result) submit_and_wait(std::min<unsigned>(share, started_ - completed_));
    ++finished_;
    return *std::exchange(result, std::nullopt);
  }

 private:
  void submit_and_wait(unsigned completions) {
    const int status = io_uring_submit_and_wait(&ring_, completions);
    if (status < 0 && status != -EINTR && status != -EAGAIN && status != -EBUSY) {
      throw std::system_error(-status, std::generic_category(), "io_uring_enter");
    }
    for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0; ++completed_) {
      results_[entry->user_data] = entry->res;
      io_uring_cqe_seen(&ring_, entry);
    }
  }

  io_uring ring_;
  std::span<std::byte> registered_;
  std::array<std::optional<int>, kDepth> results_;
  uint64_t started_ = 0;
  uint64_t completed_ = 0;
  uint64_t finished_ = 0;
};

}  // namespace

std::unique_ptr<ReadQueue> make_ring_queue(std::span<std::byte> memory) {
  // From Linux 5.19 on, a completion need not interrupt the thread.
  for (const unsigned flags : {IORING_SETUP_COOP_TASKRUN, 0U}) {
    io_uring ring;
    if (io_uring_queue_init(ReadQueue::kDepth, &ring, flags) != 0) continue;
    // It came with plain reads, in Linux 5.6.
    if (ring.features & IORING_FEAT_RW_CUR_POS) return std::make_unique<RingQueue>(ring, memory);
    io_uring_queue_exit(&ring);
  }
  return nullptr;
}

}  // namespace stoker

#else

std::unique_ptr<stoker::ReadQueue> stoker::make_ring_queue(std::span<std::byte> /*memory*/) {
  return nullptr;
}

#endif
