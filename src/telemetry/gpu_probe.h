#pragma once

#include <map>
#include <memory>
#include <optional>

#include "telemetry/driver.h"
#include "telemetry/links.h"
#include "telemetry/utilization.h"

namespace stoker::telemetry {

// Reads one GPU, and keeps what is needed to turn its counters into rates. One thread at a time.
class GpuProbe {
 public:
  GpuProbe(std::shared_ptr<const Driver> driver, unsigned index, const SamplerOptions& options);

  Gpu read();

 private:
  nvml::Status open();
  void read_limits();
  void read_device(Gpu& gpu);
  void read_details(Gpu& gpu, const FaultWatch& watch);
  std::optional<Fault> fault_in(const FaultWatch& watch, const Gpu& gpu) const;
  void read_utilization(Values& values);
  void read_temperature(Values& values) const;
  void read_power_and_clocks(Values& values) const;
  void read_pcie(Values& values) const;
  void read_mig_devices(Gpu& gpu);
  std::optional<bool> read_licence() const;
  ActivityProbe& activity_of(std::optional<unsigned> gpu_instance);

  std::shared_ptr<const Driver> driver_;
  SamplerOptions options_;
  nvml::Device device_ = nullptr;
  Gpu identity_;
  Values limits_;  // those that never change
  std::optional<double> slowdown_margin_, shutdown_margin_;
  bool opened_ = false;
  bool wddm_ = false;
  bool first_ = true;
  Details details_;
  double details_due_ = 0;
  SampleBuffer gpu_samples_{nvml::kGpuSamples};
  SampleBuffer memory_samples_{nvml::kMemorySamples};
  std::map<std::optional<unsigned>, ActivityProbe> activity_;
  std::unique_ptr<NvLinkProbe> nvlinks_;
};

}  // namespace stoker::telemetry
