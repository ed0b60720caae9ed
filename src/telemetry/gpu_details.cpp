#include "telemetry/gpu_details.h"

#include <array>
#include <iomanip>
#include <span>
#include <utility>

#include "stoker/error.h"

namespace stoker::telemetry {
namespace {

constexpr std::array kSwitch{"Disabled", "Enabled"};
constexpr std::array kAnswers{"No", "Yes"};
constexpr std::array kComputeModes{"Default", "Exclusive_Thread", "Prohibited",
                                   "Exclusive_Process"};

constexpr auto kCounts = std::to_array<std::pair<const char*, unsigned>>({
    {"ecc.errors.corrected.volatile.total", nvml::kFieldCorrectedSinceLoad},
    {"ecc.errors.uncorrected.volatile.total", nvml::kFieldUncorrectedSinceLoad},
    {"ecc.errors.corrected.aggregate.total", nvml::kFieldCorrectedEver},
    {"ecc.errors.uncorrected.aggregate.total", nvml::kFieldUncorrectedEver},
    {"pcie.replays", nvml::kFieldPcieReplays},
});

void add_word(Details& details, const char* name, std::optional<unsigned> value,
              std::span<const char* const> words) {
  if (value && *value < words.size()) details[name] = words[*value];
}

std::string hexadecimal(unsigned number, int digits) {
  return concat("0x", std::hex, std::uppercase, std::setfill('0'), std::setw(digits), number);
}

void add_identity(const Driver& driver, nvml::Device device, Details& details) {
  if (const auto serial = ask_text(driver.serial, device)) details["serial"] = *serial;
  if (const auto vbios = ask_text(driver.vbios, device)) details["vbios_version"] = *vbios;
  int major = 0;
  if (const auto minor = ask<int>(driver.compute_capability, device, &major)) {
    details["compute_cap"] = concat(major, ".", *minor);
  }
  if (const auto pci = ask<nvml::PciInfo>(driver.pci, device)) {
    details["pci.domain"] = hexadecimal(pci->domain, 4);
    details["pci.bus"] = hexadecimal(pci->bus, 2);
    details["pci.device"] = hexadecimal(pci->device, 2);
    details["pci.device_id"] = hexadecimal(pci->device_id, 8);
    details["pci.sub_device_id"] = hexadecimal(pci->subsystem_id, 8);
  }
}

void add_modes(const Driver& driver, nvml::Device device, Details& details) {
  add_word(details, "compute_mode", ask(driver.compute_mode, device), kComputeModes);
  add_word(details, "persistence_mode", ask(driver.persistence_mode, device), kSwitch);
  add_word(details, "display_active", ask(driver.display_active, device), kSwitch);
  unsigned current = 0;
  add_word(details, "mig.mode.pending", ask(driver.mig_mode, device, &current), kSwitch);
  if (const auto pending = ask(driver.ecc_mode, device, &current)) {
    add_word(details, "ecc.mode.current", current, kSwitch);
    add_word(details, "ecc.mode.pending", pending, kSwitch);
  }
}

void add_error_counts(const Driver& driver, nvml::Device device, Details& details) {
  for (const auto& [name, field] : kCounts) {
    if (const auto [count] = ask_fields(driver, device, field); count) {
      details[name] = static_cast<std::int64_t>(*count);
    }
  }
}

}  // namespace

Details read_remapped_rows(const Driver& driver, nvml::Device device) {
  Details details;
  unsigned corrected = 0, uncorrected = 0, pending = 0;
  if (const auto failed = ask(driver.remapped_rows, device, &corrected, &uncorrected, &pending)) {
    details["remapped_rows.correctable"] = corrected;
    details["remapped_rows.uncorrectable"] = uncorrected;
    add_word(details, "remapped_rows.pending", pending, kAnswers);
    add_word(details, "remapped_rows.failure", failed, kAnswers);
  }
  return details;
}

std::optional<std::string> memory_fault_in(const Details& details) {
  const auto holds = [&](const char* name) {
    const auto found = details.find(name);
    return found != details.end() && found->second == Details::mapped_type(kAnswers.back());
  };
  if (holds("remapped_rows.failure")) return "failing: its memory has faults beyond repair";
  if (holds("remapped_rows.pending")) return "requires a reset, to remap bad rows of its memory";
  return std::nullopt;
}

Details read_gpu_details(const Driver& driver, nvml::Device device) {
  Details details = read_remapped_rows(driver, device);
  add_identity(driver, device, details);
  add_modes(driver, device, details);
  add_error_counts(driver, device, details);
  return details;
}

}  // namespace stoker::telemetry
