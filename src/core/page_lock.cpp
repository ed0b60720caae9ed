#include "core/page_lock.h"

#include <dlfcn.h>

namespace stoker {
namespace {

constexpr unsigned kPortable = 1;   // CU_MEMHOSTREGISTER_PORTABLE
constexpr unsigned kDeviceMap = 2;  // CU_MEMHOSTREGISTER_DEVICEMAP

// Calls a function of the driver API, and says whether it succeeded.
template <class... Arguments>
bool call(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver != nullptr ? dlsym(driver, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

// Makes a device's primary context, the one that torch uses, current on this thread for one call.
// The context stays retained: releasing the last reference would undo every registration.
template <class... Arguments>
bool call_on(int ordinal, const char* name, Arguments... arguments) {
  int device = 0;
  void* context = nullptr;
  if (!call("cuInit", 0U) || !call("cuDeviceGet", &device, ordinal) ||
      !call("cuDevicePrimaryCtxRetain", &context, device) ||
      !call("cuCtxPushCurrent_v2", context)) {
    return false;
  }
  const bool succeeded = call(name, arguments...);
  call("cuCtxPopCurrent_v2", &context);
  return succeeded;
}

}  // namespace

PageLock::PageLock(void* data, size_t size, int device) : device_(device) {
  if (!call_on(device, "cuMemHostRegister_v2", data, size, kPortable | kDeviceMap)) return;
  data_ = data;
  void* on_device = nullptr;
  device_readable_ =
      call_on(device, "cuMemHostGetDevicePointer_v2", &on_device, data, 0U) && on_device == data;
}

PageLock::~PageLock() {
  if (data_ != nullptr) call_on(device_, "cuMemHostUnregister", data_);
}

}  // namespace stoker
