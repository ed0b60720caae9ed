#pragma once

#include "telemetry/driver.h"

namespace stoker::telemetry {

// A GPU's settings and lifetime error counts. Some of these calls are slow, and all change rarely.
Details read_gpu_details(const Driver& driver, nvml::Device device);

// Only those that tell whether its memory is sound.
Details read_remapped_rows(const Driver& driver, nvml::Device device);

// Why they make it unfit for work, if they do.
std::optional<std::string> memory_fault_in(const Details& details);

}  // namespace stoker::telemetry
