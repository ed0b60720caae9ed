#include "telemetry/host_probe.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <numeric>
#include <sstream>

#include "telemetry/proc_files.h"

namespace stoker::telemetry {
namespace {

std::optional<double> difference(std::optional<double> a, std::optional<double> b) {
  return a && b ? std::optional(*a - *b) : std::nullopt;
}

}  // namespace

HostProbe::HostProbe(const std::filesystem::path& root)
    : proc_(root / "proc"), quota_(cpu_quota(root)) {}

Host HostProbe::read() {
  Host host;
  read_cores(host);
  read_memory(host.values);
  read_quota(host.values);
  return host;
}

void HostProbe::read_cores(Host& host) {
  cpu_set_t allowed;
  const bool all_allowed = sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0;
  std::istringstream lines(read_text(proc_ / "stat"));
  int cores = 0;
  double waiting = 0;
  for (std::string line; std::getline(lines, line) && line.starts_with("cpu");) {
    if (line.starts_with("cpu ")) continue;
    std::istringstream fields(line.substr(3));
    int index = 0;
    fields >> index;
    if (!all_allowed && !CPU_ISSET(index, &allowed)) continue;
    std::array<double, 8> ticks{};  // user, nice, system, idle, iowait, irq, softirq, steal
    for (double& count : ticks) fields >> count;
    const double total = std::accumulate(ticks.begin(), ticks.end(), 0.0);
    Core& core = cores_[index];
    ++cores;
    waiting += core.waiting.update(ticks[4], total).value_or(0);
    if (const auto busy = core.busy.update(total - ticks[3] - ticks[4], total)) {
      host.core_percent.push_back(100 * *busy);
    }
  }
  if (cores > 0) host.values.set(Metric::kCpuCores, cores);
  if (const auto& busy = host.core_percent; !busy.empty()) {
    const auto count = static_cast<double>(busy.size());
    host.values.set(Metric::kCpu, std::accumulate(busy.begin(), busy.end(), 0.0) / count);
    host.values.set(Metric::kCpuIoWait, 100 * waiting / count);
  }
}

void HostProbe::read_memory(Values& values) {
  const std::string memory = read_text(proc_ / "meminfo");
  const auto mebibytes = [&](const char* key) {
    return scaled(number_after(memory, key), 0x1p-10);
  };
  values.set(Metric::kRamTotal, mebibytes("MemTotal:"));
  values.set(Metric::kRamUsed, difference(mebibytes("MemTotal:"), mebibytes("MemAvailable:")));
  values.set(Metric::kSwapUsed, difference(mebibytes("SwapTotal:"), mebibytes("SwapFree:")));

  const std::string paging = read_text(proc_ / "vmstat");
  const double page = static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6;
  values.set(Metric::kSwapIn, scaled(swapped_in_.update(number_after(paging, "pswpin ")), page));
  values.set(Metric::kSwapOut, scaled(swapped_out_.update(number_after(paging, "pswpout ")), page));
}

void HostProbe::read_quota(Values& values) {
  if (!quota_) return;
  values.set(Metric::kCpuQuota, quota_->cores);
  const std::string stat = read_text(quota_->group / "cpu.stat");
  const auto throttled = throttled_.update(number_after(stat, "nr_throttled "),
                                           number_after(stat, "nr_periods ").value_or(0));
  values.set(Metric::kCpuThrottled, scaled(throttled, 100));
}

}  // namespace stoker::telemetry
