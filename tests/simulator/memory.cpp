// The runtime's and the driver's calls on memory, all of which is the host's.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "call.h"
#include "operation.h"

namespace simulator {
namespace {

constexpr size_t kDeviceBytes = size_t{8} << 30;
constexpr int kUnwritten = 0xFF;  // NaN in every float type, and -1 in every signed integer.

class Ranges {
 public:
  void add(void* start, size_t size, cudaMemoryType type) {
    const std::lock_guard lock(mutex_);
    if (type == cudaMemoryTypeDevice) free_ -= size;
    ranges_[static_cast<char*>(start)] = {size, type};
  }

  size_t remove(void* start) {
    const std::lock_guard lock(mutex_);
    const auto node = ranges_.extract(static_cast<char*>(start));
    if (!node) throw Refusal{cudaErrorInvalidValue, "invalid argument"};
    if (node.mapped().type == cudaMemoryTypeDevice) free_ += node.mapped().size;
    return node.mapped().size;
  }

  cudaMemoryType type_of(const void* address) {
    const std::lock_guard lock(mutex_);
    auto found = ranges_.upper_bound(static_cast<const char*>(address));
    if (found == ranges_.begin()) return cudaMemoryTypeUnregistered;
    const auto& [start, range] = *--found;
    return address < start + range.size ? range.type : cudaMemoryTypeUnregistered;
  }

  size_t free() {
    const std::lock_guard lock(mutex_);
    return free_;
  }

 private:
  struct Range {
    size_t size;
    cudaMemoryType type;
  };

  std::mutex mutex_;
  std::map<const char*, Range> ranges_;
  size_t free_ = kDeviceBytes;
};

Ranges& ranges = *new Ranges;

void* map(void* address, size_t size, int protection, int flags, int file = -1) {
  void* const start = mmap(address, size, protection, flags | MAP_NORESERVE, file, 0);
  if (start == MAP_FAILED) throw Refusal{cudaErrorMemoryAllocation, "out of memory"};
  return start;
}

cudaError_t allocate(void** start, size_t size, cudaMemoryType type) {
  return call([&] {
    refuse_beside_a_capture();
    *start = nullptr;
    if (size == 0) return;
    if (type == cudaMemoryTypeDevice && size > ranges.free()) {
      throw Refusal{cudaErrorMemoryAllocation, "out of memory"};
    }
    *start = map(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    ranges.add(*start, size, type);
    std::memset(*start, kUnwritten, size);
  });
}

bool is_pageable(const void* address) {
  return ranges.type_of(address) == cudaMemoryTypeUnregistered;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** start, size_t size) {
  return allocate(start, size, cudaMemoryTypeDevice);
}

cudaError_t cudaHostAlloc(void** start, size_t size, unsigned /*flags*/) {
  return allocate(start, size, cudaMemoryTypeHost);
}

cudaError_t cudaFree(void* start) {
  return call([&] {
    if (start == nullptr) return;
    host_wait(kEveryStream);
    munmap(start, ranges.remove(start));
  });
}

cudaError_t cudaFreeHost(void* start) {
  return cudaFree(start);
}

cudaError_t cudaHostRegister(void* start, size_t size, unsigned /*flags*/) {
  return call([&] {
    refuse_beside_a_capture();
    if (!is_pageable(start)) {
      throw Refusal{cudaErrorHostMemoryAlreadyRegistered, "the memory is already mapped"};
    }
    ranges.add(start, size, cudaMemoryTypeHost);
  });
}

cudaError_t cudaHostUnregister(void* start) {
  return call([&] { ranges.remove(start); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call([&] { *free = ranges.free(), *total = kDeviceBytes; });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return call([&] {
    *attributes = {.type = ranges.type_of(address)};
    attributes->devicePointer = attributes->hostPointer = const_cast<void*>(address);
  });
}

// A pageable source is read before this returns, and a pageable target written.
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return call([&] {
    note("copy", stream, "memcpy");
    if (is_pageable(source) && capture_state(stream).graph == nullptr) {
      const auto* const bytes = static_cast<const char*>(source);
      submit(stream, [target, staged = std::vector(bytes, bytes + size)] {
        std::memcpy(target, staged.data(), staged.size());
      });
    } else {
      submit(stream, [=] { std::memmove(target, source, size); });
    }
    if (is_pageable(target)) host_wait(stream);
  });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t size, cudaStream_t stream) {
  return call([&] {
    note("copy", stream, "memset");
    submit(stream, [=] { std::memset(target, value, size); });
  });
}

int cuMemHostRegister_v2(void* start, size_t size, unsigned flags) {
  return cudaHostRegister(start, size, flags);
}

int cuMemHostUnregister(void* start) {
  return cudaHostUnregister(start);
}

int cuMemHostGetDevicePointer_v2(void** on_device, void* on_host, unsigned /*flags*/) {
  return call([&] { *on_device = on_host; });
}

// Device memory that processes share. A handle is a descriptor of a file in memory.
using Handle = unsigned long long;

int cuMemCreate(Handle* handle, size_t size) {
  return call([&] {
    const int file = memfd_create("simulated-device", MFD_CLOEXEC);
    if (ftruncate(file, size) != 0) throw Refusal{cudaErrorMemoryAllocation, "out of memory"};
    *handle = file;
  });
}

int cuMemExportToShareableHandle(int* file, Handle handle) {
  return call([&] { *file = dup(handle); });
}

int cuMemImportFromShareableHandle(Handle* handle, intptr_t file) {
  return call([&] { *handle = dup(file); });
}

int cuMemRelease(Handle handle) {
  return call([&] { close(handle); });
}

int cuMemAddressReserve(void** start, size_t size) {
  return call([&] {
    *start = map(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    ranges.add(*start, size, cudaMemoryTypeDevice);
  });
}

int cuMemMap(void* start, size_t size, size_t /*offset*/, Handle handle) {
  return call([&] { map(start, size, PROT_NONE, MAP_SHARED | MAP_FIXED, handle); });
}

int cuMemSetAccess(void* start, size_t size) {
  return call([&] { mprotect(start, size, PROT_READ | PROT_WRITE); });
}

int cuMemUnmap(void* start, size_t size) {
  return call([&] { map(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED); });
}

int cuMemAddressFree(void* start) {
  return call([&] { munmap(start, ranges.remove(start)); });
}

}  // extern "C"

}  // namespace simulator
