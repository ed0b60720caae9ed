#pragma once

#include <optional>
#include <vector>

#include "telemetry/driver.h"

namespace stoker::telemetry {

// What the driver knows of the processes on a GPU or MIG device; nothing if it will not tell.
std::optional<std::vector<Process>> read_gpu_processes(const Driver& driver, nvml::Device device);

}  // namespace stoker::telemetry
