// How much of the machine this process may use.
#pragma once

#include <filesystem>
#include <optional>

namespace stoker {

struct CpuQuota {
  double cores;
  std::filesystem::path group;  // the cgroup that sets it
};

// The tightest CPU quota of this process's cgroup and its ancestors (v1 or v2), reading
// /proc and /sys under `root`.
std::optional<CpuQuota> cpu_quota(const std::filesystem::path& root = "/");

// One rank's share of a machine that runs `ranks`. They divide the launcher's cores and the quota.
// A rank's `own` cores only cap its share: if they are fewer, the launcher has divided already.
int share_of_cores(int own, int launchers, std::optional<double> quota, int ranks);

// This process's share, by its affinity, its parent's, the cgroup's quota and torchrun's
// LOCAL_WORLD_SIZE. At least 1.
int usable_cores();

}  // namespace stoker
