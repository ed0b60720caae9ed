#pragma once

#include <chrono>
#include <utility>

namespace stoker {

class Stopwatch {
 public:
  // Seconds since the last lap, or since construction.
  double lap() {
    const auto start = std::exchange(start_, Clock::now());
    return std::chrono::duration<double>(start_ - start).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace stoker
