// A read of a mapped file that was cut short, or whose disk fails, is a SIGBUS and no exception.
// A Python handler would never run, since the read is tried again as soon as the signal returns.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <system_error>

namespace stoker::bindings {

// From now on, a thread whose read fails writes the address to `descriptor` and waits, for another
// to end the process with a message. If none does, the signal takes its usual course.
inline void report_bus_errors(int descriptor) {
  static constexpr unsigned kSecondsToReport = 20;
  static std::atomic<int> listener;
  listener = descriptor;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int /*signal*/, siginfo_t* info, void* /*context*/) {
    const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    const bool from_a_read = info->si_code > 0;
    if (from_a_read && write(listener, &address, sizeof address) > 0) {
      // The thread was reading an array, so it is not inside the interpreter's own locks.
      if (PyGILState_Check() != 0) PyEval_SaveThread();
      for (unsigned left = kSecondsToReport; left > 0;) left = sleep(left);
    }
    static_cast<void>(std::signal(SIGBUS, SIG_DFL));
    static_cast<void>(std::raise(SIGBUS));
  };
  if (sigaction(SIGBUS, &action, nullptr) != 0) {
    throw std::system_error(errno, std::generic_category(), "handling SIGBUS");
  }
}

}  // namespace stoker::bindings
