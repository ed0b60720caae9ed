#pragma once

#include "telemetry/driver.h"

namespace stoker::telemetry {

// A GPU's settings and lifetime error counts. Some of these calls are slow, and all change rarely.
Details read_gpu_details(const Driver& driver, nvml::Device device);

}  // namespace stoker::telemetry
