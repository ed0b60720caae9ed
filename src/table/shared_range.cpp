#include "table/shared_range.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>

#include "core/driver.h"
#include "core/page_lock.h"
#include "stoker/portable.h"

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

// The driver's types for virtual memory, and the few values of them that are used.
using Handle = unsigned long long;
constexpr unsigned long long kNoFlags = 0;
constexpr int kFileDescriptor = 1;  // CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

struct Location {
  int type = 1;  // CU_MEM_LOCATION_TYPE_DEVICE
  int id = 0;
};

struct AllocationProperties {
  int type = 1;  // CU_MEM_ALLOCATION_TYPE_PINNED
  int handle_types = kFileDescriptor;
  Location location;
  void* windows_only = nullptr;
  uint64_t flags = 0;
};

struct Access {
  Location location;
  int flags = 3;  // CU_MEM_ACCESS_FLAGS_PROT_READWRITE
};

// A descriptor or a mapping keeps an allocation alive, so a handle is released after one use.
template <class... Arguments>
void use_once(Handle handle, const char* name, Arguments... arguments) {
  const auto release = [](const Handle* used) { driver::attempt("cuMemRelease", *used); };
  const std::unique_ptr<const Handle, decltype(release)> guard(&handle, release);
  driver::call(name, arguments...);
}

class DeviceRange {
 public:
  DeviceRange(size_t bytes, int device) : bytes_(bytes), device_(device) {
    driver::call("cuMemAddressReserve", &data_, bytes, size_t{kPieceGranularity},
                 static_cast<void*>(nullptr), kNoFlags);
  }
  DeviceRange(const DeviceRange&) = delete;
  DeviceRange& operator=(const DeviceRange&) = delete;
  ~DeviceRange() {
    const driver::Context context(device_);
    driver::attempt("cuCtxSynchronize");
    if (mapped_ > 0) driver::attempt("cuMemUnmap", data_, mapped_);
    driver::attempt("cuMemAddressFree", data_, bytes_);
  }

  void append(int piece, size_t bytes) {
    Handle handle = 0;
    driver::call("cuMemImportFromShareableHandle", &handle, static_cast<intptr_t>(piece),
                 kFileDescriptor);
    use_once(handle, "cuMemMap", data_ + mapped_, bytes, size_t{0}, handle, kNoFlags);
    mapped_ += bytes;
  }

  std::byte* open() const {
    const Access access{.location = {.id = device_}};
    driver::call("cuMemSetAccess", data_, mapped_, &access, size_t{1});
    return data_;
  }

 private:
  std::byte* data_ = nullptr;
  size_t mapped_ = 0;
  size_t bytes_;
  int device_;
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

int make_device_piece(int64_t bytes, int device) {
  const driver::Context context(device);
  const AllocationProperties properties{.location = {.id = device}};
  Handle handle = 0;
  int piece = -1;
  driver::call("cuMemCreate", &handle, static_cast<size_t>(bytes), &properties, kNoFlags);
  use_once(handle, "cuMemExportToShareableHandle", &piece, handle, kFileDescriptor, kNoFlags);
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

SharedRange map_device_pieces(std::span<const int> pieces, int64_t piece_bytes, int device) {
  const driver::Context context(device);
  const auto range = std::make_shared<DeviceRange>(pieces.size() * piece_bytes, device);
  for (const int piece : pieces) range->append(piece, piece_bytes);
  return {{range, range->open()}, true};
}

}  // namespace stoker
