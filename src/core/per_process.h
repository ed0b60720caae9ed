// State that a forked child must not inherit: threads that it lacks, or locks that may be taken.
#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace stoker {

// This process's one `T`, made on first use. It is never destroyed, since threads may outlive main.
template <class T>
T& per_process() {
  struct Owned {
    int process = getpid();
    T value;
  };
  static std::atomic<Owned*> current = nullptr;
  Owned* seen = current;
  if (seen != nullptr && seen->process == getpid()) return seen->value;
  auto made = std::make_unique<Owned>();
  return current.compare_exchange_strong(seen, made.get()) ? made.release()->value : seen->value;
}

}  // namespace stoker
