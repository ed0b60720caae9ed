// Tells a GPU that is unfit for work from one that merely lacks a feature.
#pragma once

#include <optional>
#include <string>

#include "telemetry/nvml_types.h"

namespace stoker::telemetry {

struct Fault {
  nvml::Status status;
  const char* function;
};

// While it lives, sees the status of each NVML call on its thread. A failing GPU answers some calls
// from the driver's memory, so no one call can be trusted to tell. Watches do not nest.
class FaultWatch {
 public:
  FaultWatch();
  ~FaultWatch();
  FaultWatch(const FaultWatch&) = delete;
  FaultWatch& operator=(const FaultWatch&) = delete;

  // Ignores a status that healthy GPUs give, and any on a thread that has no watch.
  static void note(nvml::Status status, const char* function);

  const std::optional<Fault>& gravest() const { return gravest_; }

 private:
  std::optional<Fault> gravest_;
};

std::string describe(const Fault& fault);

// A value of the field kFieldRecoveryAction, as nvidia-smi spells it.
std::string recovery_action_name(double action);

}  // namespace stoker::telemetry
