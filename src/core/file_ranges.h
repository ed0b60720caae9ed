// Reads scattered ranges of a file at the disk's limit. It does not map the file, so a failed read
// is an exception and not a signal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>

namespace stoker {

struct FileRange {
  int64_t offset;
  int64_t size;
};

// Takes the bytes of `ranges[index]`, which last until it returns.
using RangeConsumer = std::function<void(size_t index, const std::byte* bytes)>;

// Hands every range to `consume`, in order and on the calling thread, while later ones are being
// read. Ranges ascend by offset; they may overlap or be empty, and need no alignment. Those that
// lie close together share a read. `file` is best opened with O_DIRECT.
//
// Returns false if a stop request ended it early. Throws `std::system_error` for a failed read and
// `InputError` for a file that ends too soon, both naming the file. Any number of threads may call
// it at once, and so may a forked child. Each running call holds `kReaderBytes`, which later calls
// reuse, and the size of any range that is longer than that.
[[nodiscard]] bool read_ranges(int file, std::span<const FileRange> ranges,
                               const RangeConsumer& consume, const std::stop_token& stop = {});

constexpr int64_t kReaderBytes = 4 << 20;

// What this process has asked of disks so far.
struct ReadTotals {
  int64_t reads;
  int64_t bytes;
};
ReadTotals read_totals();

// False if reads go to a pool of threads: the build had no liburing, the kernel or the container
// forbids io_uring, or STOKER_IO_URING is 0.
bool uses_io_uring();

}  // namespace stoker
