// How busy a GPU is: the driver's utilisation samples, and GPM's finer measures.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "telemetry/driver.h"

namespace stoker::telemetry {

// Averages the driver's own samples, of which a poll sees only the last: polled every two seconds,
// a GPU that works every other second would read 0% or 100%.
class SampleBuffer {
 public:
  explicit SampleBuffer(unsigned kind) : kind_(kind) {}

  // The mean since the last call, or over `window` seconds if that is longer. Nothing if the driver
  // has no new sample.
  std::optional<double> mean(const Driver& driver, nvml::Device device, double window);

 private:
  unsigned kind_;
  std::uint64_t last_seen_ = 0;
  std::vector<nvml::Sample> samples_;
};

// SM, tensor and DRAM activity of a GPU or of one GPU instance, between one call and the next.
class ActivityProbe {
 public:
  ActivityProbe(const Driver& driver, nvml::Device device, std::optional<unsigned> gpu_instance);
  ~ActivityProbe();
  ActivityProbe(const ActivityProbe&) = delete;
  ActivityProbe& operator=(const ActivityProbe&) = delete;

  void read(Values& values);

 private:
  void compare();

  const Driver& driver_;
  nvml::Device device_;
  std::optional<unsigned> gpu_instance_;
  nvml::GpmSample before_ = nullptr;
  nvml::GpmSample after_ = nullptr;
  std::optional<double> sampled_at_;
  std::array<std::optional<double>, 5> activity_;
};

}  // namespace stoker::telemetry
