#pragma once

#include <future>
#include <memory>
#include <stop_token>
#include <vector>

#include "telemetry/gpu_probe.h"

namespace stoker::telemetry {

// Reads all GPUs at once without ever calling the driver itself. Each call runs on a thread that is
// left behind if it hangs, so one wedged GPU hides neither the others nor the host.
class GpuFleet {
 public:
  explicit GpuFleet(const SamplerOptions& options);

  // Fills in the driver and the GPUs. Returns early, with some of them missing, on `stop`.
  void read(Snapshot& snapshot, const std::stop_token& stop);

 private:
  struct Slot {
    std::shared_ptr<GpuProbe> probe;  // shared with the thread that reads it
    std::future<Gpu> pending;
    double deadline = 0;
    Gpu last;
  };

  void open(const std::stop_token& stop);
  static Gpu collect(Slot& slot, const std::stop_token& stop);

  SamplerOptions options_;
  std::future<std::shared_ptr<const Driver>> opening_;
  double opening_deadline_;
  std::shared_ptr<const Driver> driver_;
  std::vector<Slot> slots_;
  std::future<std::vector<std::vector<Peer>>> mapping_;
  double mapping_deadline_ = 0;
  std::vector<std::vector<Peer>> peers_;
};

}  // namespace stoker::telemetry
