// The CUDA driver API, opened at run time, so that a build without nvcc can use it too. Arguments
// must have exactly the types that the driver declares.
#pragma once

#include <dlfcn.h>

#include <stdexcept>

#include "stoker/error.h"

namespace stoker::driver {

inline constexpr int kMissing = -1;

// Returns the function's status, which is 0 for success.
template <class... Arguments>
int attempt(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) return kMissing;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const int status = attempt(name, arguments...); status != 0) {
    throw std::runtime_error(concat("CUDA: ", name, " failed with status ", status));
  }
}

// Makes a device's primary context, the one that torch uses, current on this thread, if it can. The
// context stays retained: releasing the last reference would undo all that was done in it.
class Context {
 public:
  explicit Context(int ordinal) {
    int device = 0;
    void* context = nullptr;
    current_ = attempt("cuInit", 0U) == 0 && attempt("cuDeviceGet", &device, ordinal) == 0 &&
               attempt("cuDevicePrimaryCtxRetain", &context, device) == 0 &&
               attempt("cuCtxPushCurrent_v2", context) == 0;
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() {
    void* context = nullptr;
    if (current_) attempt("cuCtxPopCurrent_v2", &context);
  }

  explicit operator bool() const { return current_; }

 private:
  bool current_;
};

}  // namespace stoker::driver
