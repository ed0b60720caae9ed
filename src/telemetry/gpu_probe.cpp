#include "telemetry/gpu_probe.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "stoker/error.h"
#include "telemetry/gpu_details.h"
#include "telemetry/gpu_processes.h"
#include "telemetry/rate.h"

namespace stoker::telemetry {
namespace {

constexpr double kDetailSeconds = 10;

// A GPU that fails keeps what was known of it.
template <class Known, class Answer>
void learn(std::optional<Known>& known, const std::optional<Answer>& answer) {
  if (answer) known = answer;
}

// The first version counts the driver's own reserve as used; the second agrees with nvidia-smi.
nvml::Status read_memory(const Driver& driver, nvml::Device device, Values& values) {
  nvml::MemoryV2 memory{nvml::version_tag<nvml::MemoryV2>(2), 0, 0, 0, 0};
  if (driver.memory_v2(device, &memory) == nvml::kSuccess) {
    values.set(Metric::kMemoryReserved, memory.reserved >> 20U);
  } else {
    nvml::Memory old{};
    if (const auto status = driver.memory_v1(device, &old); status != nvml::kSuccess) return status;
    memory = {0, old.total, 0, old.free, old.used};
  }
  values.set(Metric::kMemoryTotal, memory.total >> 20U);
  values.set(Metric::kMemoryUsed, memory.used >> 20U);
  values.set(Metric::kMemoryFree, memory.free >> 20U);
  return nvml::kSuccess;
}

// From Ada on, a threshold may be known only as the margin that is left when it is reached.
void set_threshold(Values& values, Metric threshold, std::optional<double> margin_there) {
  const auto degrees = values.get(Metric::kTemperature);
  const auto margin = values.get(Metric::kTemperatureMargin);
  if (values.get(threshold) || !degrees || !margin || !margin_there) return;
  values.set(threshold, *degrees + *margin - *margin_there);
}

// A MIG device is named like "NVIDIA A100-SXM4-80GB MIG 1g.10gb".
std::optional<std::string> mig_profile(const std::optional<std::string>& name) {
  constexpr std::string_view kMark = " MIG ";
  if (!name || name->find(kMark) == std::string::npos) return std::nullopt;
  return name->substr(name->find(kMark) + kMark.size());
}

}  // namespace

GpuProbe::GpuProbe(std::shared_ptr<const Driver> driver, unsigned index,
                   const SamplerOptions& options)
    : driver_(std::move(driver)), options_(options) {
  identity_.index = static_cast<int>(index);
}

Gpu GpuProbe::read() {
  const FaultWatch watch;
  const nvml::Status status = opened_ ? nvml::kSuccess : open();
  Gpu gpu = identity_;
  if (status != nvml::kSuccess) {
    gpu.error = describe({status, driver_->device.name()});
  } else if (Values values = limits_; read_memory(*driver_, device_, values) != nvml::kGpuIsLost) {
    gpu.values = values;
    opened_ = opened_ || !fault_in(watch, gpu);  // or its calls are repeated, and their fault too
    read_device(gpu);
    read_details(gpu, watch);
  }
  // The driver's own verdict, if there is one, says best what to do.
  if (const auto fault = fault_in(watch, gpu); fault && !gpu.error) gpu.error = describe(*fault);
  learn(identity_.last_fault, gpu.error);
  gpu.last_fault = identity_.last_fault;
  return gpu;
}

std::optional<Fault> GpuProbe::fault_in(const FaultWatch& watch, const Gpu& gpu) const {
  const std::optional<Fault>& fault = watch.gravest();
  // Under WSL, healthy GPUs give the unknown error for what is not implemented there.
  const bool excused = wddm_ && gpu.values.get(Metric::kMemoryTotal);
  return fault && fault->status == nvml::kUnknownError && excused ? std::nullopt : fault;
}

nvml::Status GpuProbe::open() {
  const Driver& driver = *driver_;
  const nvml::Status status = driver.device(static_cast<unsigned>(identity_.index), &device_);
  if (status != nvml::kSuccess) return status;
  learn(identity_.name, ask_text(driver.name, device_));
  learn(identity_.uuid, ask_text(driver.uuid, device_));
  learn(identity_.minor, ask(driver.minor, device_));
  if (const auto pci = ask<nvml::PciInfo>(driver.pci, device_)) {
    identity_.bus_id = pci->bus_id[0] != 0 ? pci->bus_id.data() : pci->legacy_bus_id.data();
  }
  unsigned model = 0;
  wddm_ = ask(driver.driver_model, device_, &model) && model == nvml::kWddm;
  read_limits();
  nvlinks_ = std::make_unique<NvLinkProbe>(driver, device_);
  activity_.clear();
  activity_of(std::nullopt);
  return nvml::kSuccess;
}

void GpuProbe::read_limits() {
  const Driver& driver = *driver_;
  limits_.set(Metric::kSlowdownTemperature,
              ask(driver.temperature_threshold, device_, nvml::kSlowdownThreshold));
  limits_.set(Metric::kShutdownTemperature,
              ask(driver.temperature_threshold, device_, nvml::kShutdownThreshold));
  const auto [slowdown, shutdown] =
      ask_fields(driver, device_, nvml::kFieldSlowdownMargin, nvml::kFieldShutdownMargin);
  slowdown_margin_ = slowdown;
  shutdown_margin_ = shutdown;
  limits_.set(Metric::kDefaultPowerLimit, scaled(ask(driver.default_power_limit, device_), 1e-3));
  unsigned least = 0;
  if (const auto most = ask(driver.power_limit_range, device_, &least)) {
    limits_.set(Metric::kMinPowerLimit, least * 1e-3);
    limits_.set(Metric::kMaxPowerLimit, *most * 1e-3);
  }
  limits_.set(Metric::kMaxGraphicsClock, ask(driver.max_clock, device_, nvml::kGraphicsClock));
  limits_.set(Metric::kMaxSmClock, ask(driver.max_clock, device_, nvml::kSmClock));
  limits_.set(Metric::kMaxMemoryClock, ask(driver.max_clock, device_, nvml::kMemoryClock));
  limits_.set(Metric::kMaxPcieGeneration, ask(driver.max_pcie_generation, device_));
  limits_.set(Metric::kMaxPcieWidth, ask(driver.max_pcie_width, device_));
}

void GpuProbe::read_device(Gpu& gpu) {
  read_temperature(gpu.values);
  read_power_and_clocks(gpu.values);
  read_pcie(gpu.values);
  gpu.licensed = read_licence();
  gpu.processes = read_gpu_processes(*driver_, device_);
  nvlinks_->read(gpu);
  unsigned mig = 0;
  if (ask(driver_->mig_mode, device_, &mig)) gpu.mig_enabled = mig == 1;
  if (gpu.mig_enabled.value_or(false)) {
    read_mig_devices(gpu);
  } else {
    read_utilization(gpu.values);
  }
  if (const auto [action] = ask_fields(*driver_, device_, nvml::kFieldRecoveryAction); action) {
    const std::string name = recovery_action_name(*action);
    gpu.details["gpu_recovery_action"] = name;
    if (*action != 0) gpu.error = concat("the driver asks for recovery: ", name);
  }
  first_ = false;
}

void GpuProbe::read_details(Gpu& gpu, const FaultWatch& watch) {
  if (steady_seconds() >= details_due_) {
    details_ = (options_.details ? read_gpu_details : read_remapped_rows)(*driver_, device_);
    if (!fault_in(watch, gpu)) details_due_ = steady_seconds() + kDetailSeconds;
  }
  gpu.details.insert(details_.begin(), details_.end());
  if (!gpu.error) gpu.error = memory_fault_in(details_);
  if (!options_.details) return;
  if (const auto [energy] = ask_fields(*driver_, device_, nvml::kFieldEnergy); energy) {
    gpu.details["energy.consumed"] = static_cast<std::int64_t>(*energy);
  }
}

void GpuProbe::read_utilization(Values& values) {
  auto gpu = gpu_samples_.mean(*driver_, device_, options_.window);
  auto memory = memory_samples_.mean(*driver_, device_, options_.window);
  // Asked even where there are samples, which a GPU may have left behind before it failed.
  if (const auto rates = ask<nvml::Utilization>(driver_->utilization, device_)) {
    gpu = gpu.value_or(rates->gpu);
    memory = memory.value_or(rates->memory);
  }
  values.set(Metric::kUtilization, gpu);
  values.set(Metric::kMemoryUtilization, memory);
  unsigned percent = 0;
  if (ask(driver_->encoder, device_, &percent)) values.set(Metric::kEncoderUtilization, percent);
  if (ask(driver_->decoder, device_, &percent)) values.set(Metric::kDecoderUtilization, percent);
  activity_of(std::nullopt).read(values);
}

void GpuProbe::read_temperature(Values& values) const {
  nvml::Temperature core{nvml::version_tag<nvml::Temperature>(1), nvml::kCoreSensor, 0};
  if (driver_->temperature_v(device_, &core) == nvml::kSuccess) {
    values.set(Metric::kTemperature, core.degrees);
  } else {
    values.set(Metric::kTemperature, ask(driver_->temperature, device_, nvml::kCoreSensor));
  }
  nvml::TemperatureMargin margin{nvml::version_tag<nvml::TemperatureMargin>(1), 0};
  if (driver_->temperature_margin(device_, &margin) == nvml::kSuccess) {
    values.set(Metric::kTemperatureMargin, margin.degrees);
  }
  set_threshold(values, Metric::kSlowdownTemperature, slowdown_margin_);
  set_threshold(values, Metric::kShutdownTemperature, shutdown_margin_);
  const auto [memory] = ask_fields(*driver_, device_, nvml::kFieldMemoryTemperature);
  if (memory > 0) values.set(Metric::kMemoryTemperature, memory);
  values.set(Metric::kFanSpeed, ask(driver_->fan_speed, device_));
}

void GpuProbe::read_power_and_clocks(Values& values) const {
  const Driver& driver = *driver_;
  values.set(Metric::kPower, scaled(ask(driver.power, device_), 1e-3));
  const auto [average, instant] =
      ask_fields(driver, device_, nvml::kFieldAveragePower, nvml::kFieldInstantPower);
  values.set(Metric::kAveragePower, scaled(average, 1e-3));
  values.set(Metric::kInstantPower, scaled(instant, 1e-3));
  values.set(Metric::kPowerLimit, scaled(ask(driver.power_limit, device_), 1e-3));
  values.set(Metric::kEnforcedPowerLimit, scaled(ask(driver.enforced_power_limit, device_), 1e-3));
  const auto pstate = ask(driver.pstate, device_);
  if (pstate != nvml::kUnknownPState) values.set(Metric::kPState, pstate);
  values.set(Metric::kGraphicsClock, ask(driver.clock, device_, nvml::kGraphicsClock));
  values.set(Metric::kSmClock, ask(driver.clock, device_, nvml::kSmClock));
  values.set(Metric::kMemoryClock, ask(driver.clock, device_, nvml::kMemoryClock));
  values.set(Metric::kVideoClock, ask(driver.clock, device_, nvml::kVideoClock));
  values.set(Metric::kClockReasons, ask<std::uint64_t>(driver.clock_reasons, device_));
}

void GpuProbe::read_pcie(Values& values) const {
  values.set(Metric::kPcieGeneration, ask(driver_->pcie_generation, device_));
  values.set(Metric::kPcieWidth, ask(driver_->pcie_width, device_));
  if (first_) return;  // each direction blocks for 20 ms, which a single glance need not pay
  values.set(Metric::kPcieTx, scaled(ask(driver_->pcie_throughput, device_, nvml::kPcieTx), 1e-3));
  values.set(Metric::kPcieRx, scaled(ask(driver_->pcie_throughput, device_, nvml::kPcieRx), 1e-3));
}

void GpuProbe::read_mig_devices(Gpu& gpu) {
  const Driver& driver = *driver_;
  const bool parent_lists_processes = gpu.processes.has_value();  // only for privileged users
  const unsigned slots = ask(driver.mig_slots, device_).value_or(0);
  for (unsigned slot = 0; slot < slots; ++slot) {
    const auto device = ask<nvml::Device>(driver.mig_device, device_, slot);
    if (!device) continue;
    MigDevice& mig = gpu.mig_devices.emplace_back();
    mig.index = static_cast<int>(slot);
    mig.gpu_instance = ask(driver.gpu_instance, *device);
    mig.compute_instance = ask(driver.compute_instance, *device);
    mig.uuid = ask_text(driver.uuid, *device);
    mig.profile = mig_profile(ask_text(driver.name, *device));
    read_memory(driver, *device, mig.values);
    if (mig.gpu_instance) activity_of(*mig.gpu_instance).read(mig.values);
    if (parent_lists_processes) continue;
    if (auto processes = read_gpu_processes(driver, *device)) {
      if (!gpu.processes) gpu.processes.emplace();
      for (Process& process : *processes) {
        process.gpu_instance = mig.gpu_instance;
        gpu.processes->push_back(std::move(process));
      }
    }
  }
}

std::optional<bool> GpuProbe::read_licence() const {
  // Cards on bare metal list licensable features too, and run at full speed without them.
  if (ask(driver_->virtualization, device_).value_or(nvml::kVgpuMode) != nvml::kVgpuMode) return {};
  const auto licences = ask<nvml::LicensableFeatures>(driver_->licences, device_);
  if (!licences || licences->supported == 0 || licences->count == 0) return std::nullopt;
  const auto count = std::min<std::size_t>(licences->count, licences->features.size());
  return std::ranges::any_of(std::span(licences->features).first(count),
                             [](const auto& feature) { return feature.licensed != 0; });
}

ActivityProbe& GpuProbe::activity_of(std::optional<unsigned> gpu_instance) {
  return activity_.try_emplace(gpu_instance, *driver_, device_, gpu_instance).first->second;
}

}  // namespace stoker::telemetry
