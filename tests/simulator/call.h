// What every entry point of the stand-in shares: initialisation, and errors as statuses.
#pragma once

#include "streams.h"

namespace simulator {

// Initialises the device if need be, and runs `body`. A refusal becomes the thread's last error.
cudaError_t call(const std::function<void()>& body);

// Logs a wait, and returns when the stream, or `kEveryStream`, has run all its work.
void host_wait(cudaStream_t stream);

// Sets `*target`, if the caller wants it.
template <class T, class Value>
void give(T* target, Value value) {
  if (target != nullptr) *target = value;
}

}  // namespace simulator

// Defines a function that succeeds and does nothing, whatever it is passed.
#define SIMULATOR_IGNORE(name)                \
  extern "C" int ignored_##name() asm(#name); \
  int ignored_##name() {                      \
    return 0;                                 \
  }
