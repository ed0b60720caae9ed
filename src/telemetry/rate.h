#pragma once

#include <chrono>
#include <optional>
#include <utility>

namespace stoker::telemetry {

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double epoch_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// How fast a counter grows against another, by default the clock. Unknown at the first reading, and
// at the one after a reset.
class Rate {
 public:
  std::optional<double> update(std::optional<double> count, double base = steady_seconds()) {
    const auto last_count = std::exchange(count_, count);
    const double elapsed = base - std::exchange(base_, base);
    if (!count || !last_count || *count < *last_count || elapsed <= 0) return std::nullopt;
    return (*count - *last_count) / elapsed;
  }

 private:
  std::optional<double> count_;
  double base_ = 0;
};

inline std::optional<double> scaled(std::optional<double> value, double factor) {
  return value ? std::optional(*value * factor) : std::nullopt;
}

}  // namespace stoker::telemetry
