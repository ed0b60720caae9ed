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

// This process's share of the machine: its affinity, capped by the cgroup's quota, and divided by
// torchrun's LOCAL_WORLD_SIZE. At least 1.
int usable_cores();

}  // namespace stoker
