// The numbers that a reading can hold.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>

namespace stoker::telemetry {

// In the order of a recording's columns. Add at the end, so that older recordings can still grow.
enum class Metric : std::uint8_t {
  kUtilization,
  kMemoryUtilization,
  kEncoderUtilization,
  kDecoderUtilization,
  kMemoryTotal,
  kMemoryReserved,
  kMemoryUsed,
  kMemoryFree,
  kTemperature,
  kTemperatureMargin,  // degrees left before the maximum operating temperature
  kMemoryTemperature,
  kSlowdownTemperature,
  kShutdownTemperature,
  kFanSpeed,
  kPower,
  kPowerLimit,
  kEnforcedPowerLimit,
  kPState,
  kGraphicsClock,
  kSmClock,
  kMemoryClock,
  kMaxGraphicsClock,
  kMaxSmClock,
  kMaxMemoryClock,
  kClockReasons,  // NVML's bit mask
  kPcieGeneration,
  kMaxPcieGeneration,
  kPcieWidth,
  kMaxPcieWidth,
  kPcieTx,
  kPcieRx,
  kSmActivity,
  kOccupancy,
  kTensorActivity,
  kDramActivity,
  kNvLinksActive,  // a count
  kNvLinkTx,
  kNvLinkRx,
  kNvLinkErrors,
  kCpu,  // the host's, up to kJobRam; the mean over the cores that this process may run on
  kCpuIoWait,
  kCpuCores,
  kCpuQuota,      // the cgroup's, in cores
  kCpuThrottled,  // the share of the cgroup's periods in which the quota ran out
  kRamTotal,
  kRamUsed,
  kSwapUsed,
  kSwapIn,
  kSwapOut,
  kJobCpu,  // 100 is one core
  kJobRam,
  kAveragePower,  // over a second
  kInstantPower,
  kDefaultPowerLimit,
  kMinPowerLimit,
  kMaxPowerLimit,
  kVideoClock,
  kGraphicsActivity,  // the share of time in which any kernel or drawing ran
  kCount,
};

struct MetricName {
  std::string_view name;  // nvidia-smi's, where it has one
  std::string_view unit;
};

inline constexpr auto kMetricNames = std::to_array<MetricName>({
    // in Metric's order
    {"utilization.gpu", "%"},
    {"utilization.memory", "%"},
    {"utilization.encoder", "%"},
    {"utilization.decoder", "%"},
    {"memory.total", "MiB"},
    {"memory.reserved", "MiB"},
    {"memory.used", "MiB"},
    {"memory.free", "MiB"},
    {"temperature.gpu", ""},
    {"temperature.gpu.tlimit", ""},
    {"temperature.memory", ""},
    {"temperature.slowdown", ""},
    {"temperature.shutdown", ""},
    {"fan.speed", "%"},
    {"power.draw", "W"},
    {"power.limit", "W"},
    {"enforced.power.limit", "W"},
    {"pstate", ""},
    {"clocks.current.graphics", "MHz"},
    {"clocks.current.sm", "MHz"},
    {"clocks.current.memory", "MHz"},
    {"clocks.max.graphics", "MHz"},
    {"clocks.max.sm", "MHz"},
    {"clocks.max.memory", "MHz"},
    {"clocks_event_reasons.active", ""},
    {"pcie.link.gen.current", ""},
    {"pcie.link.gen.max", ""},
    {"pcie.link.width.current", ""},
    {"pcie.link.width.max", ""},
    {"pcie.tx", "MB/s"},
    {"pcie.rx", "MB/s"},
    {"activity.sm", "%"},
    {"activity.occupancy", "%"},
    {"activity.tensor", "%"},
    {"activity.dram", "%"},
    {"nvlink.active", ""},
    {"nvlink.tx", "MB/s"},
    {"nvlink.rx", "MB/s"},
    {"nvlink.errors", ""},
    {"cpu.utilization", "%"},
    {"cpu.iowait", "%"},
    {"cpu.cores", ""},
    {"cpu.quota", ""},
    {"cpu.throttled", "%"},
    {"ram.total", "MiB"},
    {"ram.used", "MiB"},
    {"swap.used", "MiB"},
    {"swap.in", "MB/s"},
    {"swap.out", "MB/s"},
    {"job.cpu", "%"},
    {"job.ram", "MiB"},
    {"power.draw.average", "W"},
    {"power.draw.instant", "W"},
    {"power.default_limit", "W"},
    {"power.min_limit", "W"},
    {"power.max_limit", "W"},
    {"clocks.current.video", "MHz"},
    {"activity.graphics", "%"},
});
static_assert(kMetricNames.size() == static_cast<std::size_t>(Metric::kCount));

inline constexpr float kUnknown = std::numeric_limits<float>::quiet_NaN();

// One number for each Metric. What a device does not report is unknown, never zero.
class Values {
 public:
  Values() { row_.fill(kUnknown); }

  void set(Metric metric, std::optional<double> value) {
    row_[static_cast<std::size_t>(metric)] = value ? static_cast<float>(*value) : kUnknown;
  }

  std::optional<double> get(Metric metric) const {
    const float value = row_[static_cast<std::size_t>(metric)];
    return std::isnan(value) ? std::nullopt : std::optional<double>(value);
  }

  std::span<const float> row() const { return row_; }

 private:
  std::array<float, kMetricNames.size()> row_{};
};

}  // namespace stoker::telemetry
