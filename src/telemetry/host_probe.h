#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "core/cores.h"
#include "stoker/telemetry.h"
#include "telemetry/rate.h"

namespace stoker::telemetry {

// Reads the CPUs, the memory and this process's cgroup from the proc and sys folders under `root`.
class HostProbe {
 public:
  explicit HostProbe(const std::filesystem::path& root);

  Host read();

 private:
  struct Core {
    Rate busy, waiting;
  };

  void read_cores(Host& host);
  void read_memory(Values& values);
  void read_quota(Values& values);

  std::filesystem::path proc_;
  std::optional<CpuQuota> quota_;
  std::map<int, Core> cores_;
  Rate throttled_, swapped_in_, swapped_out_;
};

}  // namespace stoker::telemetry
