#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>

#include "core/page_lock.h"
#include "core/paging.h"
#include "stoker/portable.h"
#include "table/shared_range.h"

namespace stoker {
namespace {

[[noreturn]] void throw_system_error(int code, const char* what) {
  throw std::system_error(code, std::generic_category(), what);
}

class HostRange {
 public:
  explicit HostRange(int64_t bytes) : reserved_(bytes + kPieceGranularity) {
    mapping_ = mmap(nullptr, reserved_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw_system_error(errno, "reserving shared memory");
  }
  HostRange(const HostRange&) = delete;
  HostRange& operator=(const HostRange&) = delete;
  ~HostRange() {
    lock.reset();
    munmap(mapping_, reserved_);
  }

  std::byte* data() const {
    return reinterpret_cast<std::byte*>(
        round_up(reinterpret_cast<int64_t>(mapping_), kPieceGranularity));
  }

  std::optional<PageLock> lock;

 private:
  int64_t reserved_;
  void* mapping_;
};

}  // namespace

int make_host_piece(int64_t bytes) {
  const int piece = memfd_create("stoker-table", MFD_CLOEXEC);
  if (piece < 0) throw_system_error(errno, "creating shared memory");
  // Allocating now makes a shortage an error here, and not a signal at the first write.
  if (const int code = posix_fallocate(piece, 0, bytes); code != 0) {
    close(piece);
    throw_system_error(code, "allocating shared memory");
  }
  return piece;
}

SharedRange map_host_pieces(std::span<const int> pieces, int64_t piece_bytes, int pin_for_device) {
  const auto range = std::make_shared<HostRange>(std::ssize(pieces) * piece_bytes);
  std::byte* end = range->data();
  for (const int piece : pieces) {
    if (mmap(end, piece_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, piece, 0) ==
        MAP_FAILED) {
      throw_system_error(errno, "mapping shared memory");
    }
    end += piece_bytes;
  }
  prefer_huge_pages({range->data(), end}, true);
  if (pin_for_device != Buffer::kPageable) {
    range->lock.emplace(range->data(), end - range->data(), pin_for_device, true);
  }
  return {{range, range->data()}, range->lock && range->lock->device_readable()};
}

}  // namespace stoker
