#include "core/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace stoker {
namespace {

// The quota set on one cgroup. "max" (v2) fails to parse and -1 (v1) is negative: both mean none.
std::optional<double> quota_of(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) return quota / period;
  return std::nullopt;
}

std::optional<int> cores_of(pid_t process) {
  cpu_set_t allowed;
  if (sched_getaffinity(process, sizeof allowed, &allowed) != 0) return std::nullopt;
  return CPU_COUNT(&allowed);
}

}  // namespace

std::optional<CpuQuota> cpu_quota(const std::filesystem::path& root) {
  std::optional<CpuQuota> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // "id:controllers:/path"
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first, second - first);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // A container sees its own group at the mount's top, whatever path is listed.
    auto group = std::filesystem::path(line.substr(second + 1)).relative_path();
    for (;; group = group.parent_path()) {
      const auto folder = root / "sys/fs/cgroup" / controllers / group;
      const auto quota = quota_of(folder);
      if (quota && (!tightest || *quota < tightest->cores)) tightest = {*quota, folder};
      if (group.empty()) break;
    }
  }
  return tightest;
}

int share_of_cores(int own, int launchers, std::optional<double> quota, int ranks) {
  const double common = std::max(own, launchers);
  const double share = std::min(common, quota.value_or(common)) / std::max(1, ranks);
  return std::max(1, std::min(own, static_cast<int>(std::lround(share))));
}

int usable_cores() {
  const char* local_world = std::getenv("LOCAL_WORLD_SIZE");
  const int own = cores_of(0).value_or(static_cast<int>(std::thread::hardware_concurrency()));
  const auto quota = cpu_quota();
  return share_of_cores(own, cores_of(getppid()).value_or(own),
                        quota ? std::optional(quota->cores) : std::nullopt,
                        local_world != nullptr ? std::atoi(local_world) : 1);
}

}  // namespace stoker
