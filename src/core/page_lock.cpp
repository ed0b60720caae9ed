#include "core/page_lock.h"

#include "core/driver.h"

namespace stoker {

PageLock::PageLock(void* data, size_t size, int device, bool outwait_kernels)
    : device_(device), outwait_kernels_(outwait_kernels) {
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
  if (outwait_kernels_) driver::attempt("cuCtxSynchronize");
  driver::attempt("cuMemHostUnregister", data_);
}

}  // namespace stoker
