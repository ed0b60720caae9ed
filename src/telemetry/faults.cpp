#include "telemetry/faults.h"

#include <algorithm>
#include <array>

#include "stoker/error.h"

namespace stoker::telemetry {
namespace {

struct Meaning {
  nvml::Status status;
  const char* text;
};

// The gravest first. A corrupt infoROM is not here, as such GPUs compute like any other.
constexpr auto kFaults = std::to_array<Meaning>({
    {nvml::kGpuIsLost, "lost: it has fallen off the bus"},
    {nvml::kGpuNotFound, "lost: the driver no longer finds it"},
    {nvml::kResetRequired, "requires a reset"},
    {nvml::kInsufficientPower, "failing: its power cables are not attached properly"},
    {nvml::kInterruptIssue, "failing: its interrupts do not arrive"},
    {nvml::kDriverNotLoaded, "failing: its driver has been unloaded"},
    {nvml::kTimeout, "failing: the driver timed out"},
    {nvml::kUnknownError, "failing: an unknown error in the driver"},
});

thread_local FaultWatch* watch = nullptr;

auto meaning_of(nvml::Status status) {
  return std::ranges::find(kFaults, status, &Meaning::status);
}

}  // namespace

FaultWatch::FaultWatch() {
  watch = this;
}

FaultWatch::~FaultWatch() {
  watch = nullptr;
}

void FaultWatch::note(nvml::Status status, const char* function) {
  if (status == nvml::kSuccess || watch == nullptr) return;
  std::optional<Fault>& gravest = watch->gravest_;
  if (meaning_of(status) < (gravest ? meaning_of(gravest->status) : kFaults.end())) {
    gravest = Fault{status, function};
  }
}

std::string describe(const Fault& fault) {
  const auto [status, function] = fault;
  if (status == nvml::kNoPermission || status == nvml::kBlockedBySystem) return "access denied";
  const char* const text =
      meaning_of(status) == kFaults.end() ? "failing" : meaning_of(status)->text;
  if (status == nvml::kGpuIsLost) return text;
  return concat(text, " (NVML error ", status, " from ", function, ")");
}

std::string recovery_action_name(double action) {
  constexpr std::array kNames{"None",      "Reset",           "Reboot",
                              "Drain P2P", "Drain and Reset", "Recover IMEX Domain",
                              "Bus Reset", "System Reboot"};
  const bool named = action >= 0 && action < kNames.size();
  return named ? kNames[static_cast<std::size_t>(action)] : concat("Action ", action);
}

}  // namespace stoker::telemetry
