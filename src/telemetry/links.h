// How GPUs reach each other.
#pragma once

#include <vector>

#include "telemetry/driver.h"
#include "telemetry/rate.h"

namespace stoker::telemetry {

class NvLinkProbe {
 public:
  NvLinkProbe(const Driver& driver, nvml::Device device);

  // Fills in each link, and their totals.
  void read(Gpu& gpu);

 private:
  struct Link {
    unsigned index;
    Rate tx, rx;
  };

  const Driver& driver_;
  nvml::Device device_;
  std::vector<Link> links_;
};

// The peers of each GPU.
std::vector<std::vector<Peer>> read_topology(const Driver& driver);

}  // namespace stoker::telemetry
