#include "core/file_ranges.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <mutex>
#include <string_view>
#include <system_error>
#include <vector>

#include "core/per_process.h"
#include "core/read_queue.h"
#include "stoker/buffer.h"
#include "stoker/error.h"
#include "stoker/portable.h"

namespace stoker {
namespace {

// A request costs a core 3 to 8 microseconds, in which a disk delivers about this much.
constexpr int64_t kWidestGap = 16 << 10;
constexpr int64_t kLongestRead = 256 << 10;
constexpr int64_t kLargestSector = 4096;

std::atomic<int64_t> total_reads = 0;
std::atomic<int64_t> total_bytes = 0;

struct MergedRead {
  FileRange sectors;
  int64_t needed;  // Bytes up to the end of the ranges. The file may end before the sectors do.
  size_t ranges;
};

// The read for the first of `ranges`, and for as many after it as are worth including.
MergedRead merge_ranges(std::span<const FileRange> ranges, int64_t sector) {
  if (ranges.empty()) return {};
  const int64_t begin = ranges[0].offset / sector * sector;
  int64_t end = ranges[0].offset + ranges[0].size;
  size_t count = 1;
  for (; count < ranges.size(); ++count) {
    const auto [offset, size] = ranges[count];
    if (offset - end > kWidestGap || offset + size > std::max(end, begin + kLongestRead)) break;
    end = std::max(end, offset + size);
  }
  return {{begin, round_up(end - begin, sector)}, end - begin, count};
}

// What direct reads of `file` must be aligned to.
int64_t sector_of([[maybe_unused]] int file) {
#ifdef STATX_DIOALIGN  // Linux 6.1
  struct statx status {};
  if (statx(file, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
      status.stx_dio_offset_align > 0) {
    return status.stx_dio_offset_align;
  }
#endif
  return kLargestSector;
}

std::string name_of(int file) {
  std::error_code error;
  const auto path = std::filesystem::read_symlink(concat("/proc/self/fd/", file), error);
  return error ? concat("file descriptor ", file) : path.string();
}

// Makes good a read that gave `result`, which is rarely less than was asked for, or throws.
void complete(int file, const MergedRead& read, int64_t sector, std::byte* to, int64_t result) {
  for (int64_t done = 0; done + std::max<int64_t>(result, 0) < read.needed;) {
    if (result < 0 && result != -EINTR && result != -EAGAIN) {
      throw std::system_error(static_cast<int>(-result), std::generic_category(),
                              concat("cannot read ", name_of(file)));
    }
    // Only the end of the file cuts a read short of a sector's end.
    if (result == 0 || (result > 0 && result % sector != 0)) {
      throw InputError(concat(name_of(file), " ends before byte ",
                              read.sectors.offset + read.needed,
                              ": it was cut short while in use"));
    }
    done += std::max<int64_t>(result, 0);
    result = pread(file, to + done, read.sectors.size - done, read.sectors.offset + done);
    if (result < 0) result = -errno;
  }
}

// A queue, and the memory that its reads go round in.
class Reader {
 public:
  Reader() {
    // Otherwise a fork would copy these pages, or take them from under a read.
    madvise(memory_.data(), kReaderBytes, MADV_WIPEONFORK);
    const char* const setting = std::getenv("STOKER_IO_URING");
    if (setting == nullptr || std::string_view(setting) != "0") {
      queue_ = make_ring_queue(memory_.as<std::byte>());
    }
    has_ring_ = queue_ != nullptr;
    if (!has_ring_) queue_ = make_thread_queue();
  }

  bool has_ring() const { return has_ring_; }

  bool read(int file, std::span<const FileRange> ranges, const RangeConsumer& consume,
            const std::stop_token& stop) {
    const int64_t sector = sector_of(file);
    size_t started = 0;
    MergedRead next = merge_ranges(ranges, sector);
    for (size_t consumed = 0; consumed < ranges.size();) {
      if (stop.stop_requested()) return false;
      while (started < ranges.size() && try_start(file, next)) {
        started += next.ranges;
        next = merge_ranges(ranges.subspan(started), sector);
      }
      const int64_t result = queue_->finish();
      const Pending oldest = std::move(pending_.front());
      pending_.pop_front();
      complete(file, oldest.read, sector, oldest.to, result);
      for (const size_t end = consumed + oldest.read.ranges; consumed < end; ++consumed) {
        consume(consumed, oldest.to + (ranges[consumed].offset - oldest.read.sectors.offset));
      }
    }
    return true;
  }

  // Waits for the reads that a stop or an error has left under way.
  void drain() {
    for (; !pending_.empty(); pending_.pop_front()) queue_->finish();
  }

 private:
  struct Pending {
    MergedRead read;
    int64_t position;  // Of its bytes, counting on through every round of the memory.
    std::byte* to;
    Buffer oversized;
  };

  bool try_start(int file, const MergedRead& read) {
    const int64_t size = read.sectors.size;
    const int64_t room = std::min(round_up(size, kLargestSector), kReaderBytes);
    int64_t position = pending_.empty() ? 0 : end_;
    if (position % kReaderBytes + room > kReaderBytes) position = round_up(position, kReaderBytes);
    if (!pending_.empty() && (pending_.size() == ReadQueue::kDepth ||
                              position + room - pending_.front().position > kReaderBytes)) {
      return false;
    }
    Buffer oversized = size > kReaderBytes ? Buffer(size) : Buffer();
    std::byte* const to =
        size > kReaderBytes ? oversized.data() : memory_.data() + position % kReaderBytes;
    pending_.push_back({read, position, to, std::move(oversized)});
    queue_->start(file, read.sectors.offset, {to, static_cast<size_t>(size)});
    end_ = position + room;
    total_reads.fetch_add(1, std::memory_order_relaxed);
    total_bytes.fetch_add(size, std::memory_order_relaxed);
    return true;
  }

  Buffer memory_{kReaderBytes};
  std::unique_ptr<ReadQueue> queue_;
  bool has_ring_;
  std::deque<Pending> pending_;
  int64_t end_ = 0;
};

// Lends one of the process's readers, of which there are as many as were ever in use at once.
class Loan {
 public:
  Loan() {
    if (const std::lock_guard lock(idle_.mutex); !idle_.readers.empty()) {
      reader_ = std::move(idle_.readers.back());
      idle_.readers.pop_back();
    }
    if (!reader_) reader_ = std::make_unique<Reader>();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    try {
      reader_->drain();
      const std::lock_guard lock(idle_.mutex);
      idle_.readers.push_back(std::move(reader_));
    } catch (const std::exception&) {  // The kernel may yet write to its memory.
      [[maybe_unused]] const Reader* const abandoned = reader_.release();
    }
  }

  Reader* operator->() const { return reader_.get(); }

 private:
  struct Idle {
    std::mutex mutex;
    std::vector<std::unique_ptr<Reader>> readers;
  };

  Idle& idle_ = per_process<Idle>();
  std::unique_ptr<Reader> reader_;
};

}  // namespace

bool read_ranges(int file, std::span<const FileRange> ranges, const RangeConsumer& consume,
                 const std::stop_token& stop) {
  STOKER_ASSERT(std::ranges::is_sorted(ranges, {}, &FileRange::offset));
  return ranges.empty() || Loan()->read(file, ranges, consume, stop);
}

ReadTotals read_totals() {
  return {total_reads, total_bytes};
}

bool uses_io_uring() {
  return Loan()->has_ring();
}

}  // namespace stoker
