#include "core/page_lock.h"

#include "core/driver.h"

namespace stoker {

PageLock::PageLock(void* data, size_t size, int device) : device_(device) {
  constexpr unsigned kPortableAndMapped = 3;  // CU_MEMHOSTREGISTER_PORTABLE | _DEVICEMAP
  const driver::Context context(device);
  if (!context || driver::attempt("cuMemHostRegister_v2", data, size, kPortableAndMapped) != 0)
    return;
  data_ = data;
  void* on_device = nullptr;
  device_readable_ = driver::attempt("cuMemHostGetDevicePointer_v2", &on_device, data, 0U) == 0 &&
                     on_device == data;
}

PageLock::~PageLock() {
  if (data_ == nullptr) return;
  const driver::Context context(device_);
  driver::attempt("cuCtxSynchronize");  // Torch does not know this memory, or what still reads it.
  driver::attempt("cuMemHostUnregister", data_);
}

}  // namespace stoker
