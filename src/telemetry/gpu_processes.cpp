#include "telemetry/gpu_processes.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace stoker::telemetry {
namespace {

constexpr std::size_t kLongestRecord = 32;
constexpr unsigned kNoInstance = std::numeric_limits<unsigned>::max();
constexpr std::uint64_t kNoMemoryFigure = std::numeric_limits<std::uint64_t>::max();

bool append_processes(const Driver& driver, nvml::Device device, bool compute,
                      std::vector<Process>& processes) {
  const auto& list = compute ? driver.compute_processes : driver.graphics_processes;
  std::vector<std::byte> records;
  unsigned count = 0;
  nvml::Status status = nvml::kInsufficientSize;
  for (int attempt = 0; attempt < 4 && status == nvml::kInsufficientSize; ++attempt) {
    count = 2 * count + 32;  // processes can start between the calls
    records.resize(count * kLongestRecord);
    status = list(device, &count, records.data());
  }
  if (status != nvml::kSuccess) return false;

  for (unsigned i = 0; i < count; ++i) {
    nvml::ProcessRecord record{0, 0, kNoInstance, kNoInstance};
    std::memcpy(&record, &records[i * driver.process_record_bytes],
                std::min(driver.process_record_bytes, sizeof record));
    Process process;
    process.pid = static_cast<int>(record.pid);
    process.compute = compute;
    if (record.memory != kNoMemoryFigure) process.gpu_memory = record.memory >> 20U;
    if (record.gpu_instance != kNoInstance) process.gpu_instance = record.gpu_instance;
    // One that both computes and draws is in both lists.
    if (compute || std::ranges::count(processes, process.pid, &Process::pid) == 0) {
      processes.push_back(std::move(process));
    }
  }
  return true;
}

}  // namespace

std::optional<std::vector<Process>> read_gpu_processes(const Driver& driver, nvml::Device device) {
  std::vector<Process> processes;
  const bool compute = append_processes(driver, device, true, processes);
  const bool graphics = append_processes(driver, device, false, processes);
  if (!compute && !graphics) return std::nullopt;
  return processes;
}

}  // namespace stoker::telemetry
