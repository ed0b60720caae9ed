#include "core/driver.h"
#include "table/shared_range.h"

namespace stoker {
namespace {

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

int make_device_piece(int64_t bytes, int device) {
  const driver::Context context(device);
  const AllocationProperties properties{.location = {.id = device}};
  Handle handle = 0;
  int piece = -1;
  driver::call("cuMemCreate", &handle, static_cast<size_t>(bytes), &properties, kNoFlags);
  use_once(handle, "cuMemExportToShareableHandle", &piece, handle, kFileDescriptor, kNoFlags);
  return piece;
}

SharedRange map_device_pieces(std::span<const int> pieces, int64_t piece_bytes, int device) {
  const driver::Context context(device);
  const auto range = std::make_shared<DeviceRange>(pieces.size() * piece_bytes, device);
  for (const int piece : pieces) range->append(piece, piece_bytes);
  return {{range, range->open()}, true};
}

}  // namespace stoker
