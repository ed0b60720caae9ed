// NVML's functions, found at run time. Any call here can block for ever in a wedged driver.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <span>
#include <string>

#include "stoker/telemetry.h"
#include "telemetry/faults.h"
#include "telemetry/nvml_types.h"

namespace stoker::telemetry {

// The first of `names` in libnvidia-ml.so.1, or null. The library stays loaded for good, because a
// hung call may still be inside it.
void* find_nvml_symbol(std::initializer_list<const char*> names);

template <class... Arguments>
class NvmlFunction {
 public:
  NvmlFunction(std::initializer_list<const char*> newest_first)
      : address_(reinterpret_cast<Address>(find_nvml_symbol(newest_first))),
        name_(*std::rbegin(newest_first)) {}

  const char* name() const { return name_; }

  nvml::Status operator()(Arguments... arguments) const {
    const nvml::Status status = address_ ? address_(arguments...) : nvml::kFunctionNotFound;
    FaultWatch::note(status, name_);
    return status;
  }

 private:
  using Address = nvml::Status (*)(Arguments...);
  Address address_;
  const char* name_;
};

struct Driver {
  template <class... Arguments>
  using OfDevice = NvmlFunction<nvml::Device, Arguments...>;
  using Number = OfDevice<unsigned*>;
  using NumberOf = OfDevice<unsigned, unsigned*>;
  using Text = OfDevice<char*, unsigned>;
  using Processes = OfDevice<unsigned*, void*>;

  // Loads and initialises NVML; `state` tells how that went.
  Driver();

  DriverState state = DriverState::kAbsent;
  std::optional<std::string> version;
  std::optional<std::string> cuda_version;
  unsigned device_count = 0;
  std::size_t process_record_bytes = 0;

  NvmlFunction<unsigned, nvml::Device*> device{"nvmlDeviceGetHandleByIndex_v2",
                                               "nvmlDeviceGetHandleByIndex"};
  Text name{"nvmlDeviceGetName"};
  Text uuid{"nvmlDeviceGetUUID"};
  Number minor{"nvmlDeviceGetMinorNumber"};
  OfDevice<nvml::PciInfo*> pci{"nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2"};
  Text serial{"nvmlDeviceGetSerial"};
  Text vbios{"nvmlDeviceGetVbiosVersion"};
  OfDevice<int*, int*> compute_capability{"nvmlDeviceGetCudaComputeCapability"};
  OfDevice<unsigned*, unsigned*> driver_model{"nvmlDeviceGetDriverModel_v2",
                                              "nvmlDeviceGetDriverModel"};
  Number compute_mode{"nvmlDeviceGetComputeMode"};
  Number persistence_mode{"nvmlDeviceGetPersistenceMode"};
  Number display_active{"nvmlDeviceGetDisplayActive"};
  OfDevice<unsigned*, unsigned*> ecc_mode{"nvmlDeviceGetEccMode"};
  OfDevice<unsigned*, unsigned*, unsigned*, unsigned*> remapped_rows{"nvmlDeviceGetRemappedRows"};

  OfDevice<nvml::Utilization*> utilization{"nvmlDeviceGetUtilizationRates"};
  OfDevice<unsigned, std::uint64_t, nvml::ValueType*, unsigned*, nvml::Sample*> samples{
      "nvmlDeviceGetSamples"};
  OfDevice<unsigned*, unsigned*> encoder{"nvmlDeviceGetEncoderUtilization"};
  OfDevice<unsigned*, unsigned*> decoder{"nvmlDeviceGetDecoderUtilization"};
  OfDevice<nvml::MemoryV2*> memory_v2{"nvmlDeviceGetMemoryInfo_v2"};
  OfDevice<nvml::Memory*> memory_v1{"nvmlDeviceGetMemoryInfo"};
  OfDevice<int, nvml::FieldValue*> fields{"nvmlDeviceGetFieldValues"};

  OfDevice<nvml::Temperature*> temperature_v{"nvmlDeviceGetTemperatureV"};
  NumberOf temperature{"nvmlDeviceGetTemperature"};
  NumberOf temperature_threshold{"nvmlDeviceGetTemperatureThreshold"};
  OfDevice<nvml::TemperatureMargin*> temperature_margin{"nvmlDeviceGetMarginTemperature"};
  Number fan_speed{"nvmlDeviceGetFanSpeed"};
  Number power{"nvmlDeviceGetPowerUsage"};
  Number power_limit{"nvmlDeviceGetPowerManagementLimit"};
  Number enforced_power_limit{"nvmlDeviceGetEnforcedPowerLimit"};
  Number default_power_limit{"nvmlDeviceGetPowerManagementDefaultLimit"};
  OfDevice<unsigned*, unsigned*> power_limit_range{"nvmlDeviceGetPowerManagementLimitConstraints"};
  Number pstate{"nvmlDeviceGetPerformanceState"};
  NumberOf clock{"nvmlDeviceGetClockInfo"};
  NumberOf max_clock{"nvmlDeviceGetMaxClockInfo"};
  OfDevice<std::uint64_t*> clock_reasons{"nvmlDeviceGetCurrentClocksEventReasons",
                                         "nvmlDeviceGetCurrentClocksThrottleReasons"};

  Number pcie_generation{"nvmlDeviceGetCurrPcieLinkGeneration"};
  Number max_pcie_generation{"nvmlDeviceGetMaxPcieLinkGeneration"};
  Number pcie_width{"nvmlDeviceGetCurrPcieLinkWidth"};
  Number max_pcie_width{"nvmlDeviceGetMaxPcieLinkWidth"};
  NumberOf pcie_throughput{"nvmlDeviceGetPcieThroughput"};
  NumberOf nvlink_state{"nvmlDeviceGetNvLinkState"};
  OfDevice<nvml::Device, unsigned*> common_ancestor{"nvmlDeviceGetTopologyCommonAncestor"};
  OfDevice<nvml::Device, unsigned, unsigned*> peer_status{"nvmlDeviceGetP2PStatus"};

  OfDevice<unsigned*, unsigned*> mig_mode{"nvmlDeviceGetMigMode"};
  Number mig_slots{"nvmlDeviceGetMaxMigDeviceCount"};
  OfDevice<unsigned, nvml::Device*> mig_device{"nvmlDeviceGetMigDeviceHandleByIndex"};
  Number gpu_instance{"nvmlDeviceGetGpuInstanceId"};
  Number compute_instance{"nvmlDeviceGetComputeInstanceId"};
  Number virtualization{"nvmlDeviceGetVirtualizationMode"};
  OfDevice<nvml::LicensableFeatures*> licences{"nvmlDeviceGetGridLicensableFeatures_v4"};

  Processes compute_processes{"nvmlDeviceGetComputeRunningProcesses_v3",
                              "nvmlDeviceGetComputeRunningProcesses_v2",
                              "nvmlDeviceGetComputeRunningProcesses"};
  Processes graphics_processes{"nvmlDeviceGetGraphicsRunningProcesses_v3",
                               "nvmlDeviceGetGraphicsRunningProcesses_v2",
                               "nvmlDeviceGetGraphicsRunningProcesses"};

  OfDevice<nvml::GpmSupport*> gpm_support{"nvmlGpmQueryDeviceSupport"};
  NvmlFunction<nvml::GpmSample*> gpm_allocate{"nvmlGpmSampleAlloc"};
  NvmlFunction<nvml::GpmSample> gpm_free{"nvmlGpmSampleFree"};
  OfDevice<nvml::GpmSample> gpm_sample{"nvmlGpmSampleGet"};
  OfDevice<unsigned, nvml::GpmSample> gpm_mig_sample{"nvmlGpmMigSampleGet"};
  NvmlFunction<nvml::GpmQuery*> gpm_metrics{"nvmlGpmMetricsGet"};
};

// Calls a function whose last argument receives the answer.
template <class Answer = unsigned, class Function, class... Arguments>
std::optional<Answer> ask(const Function& function, Arguments... arguments) {
  Answer answer{};
  if (function(arguments..., &answer) != nvml::kSuccess) return std::nullopt;
  return answer;
}

// Calls a function whose last two arguments are a buffer and its length.
template <class Function, class... Arguments>
std::optional<std::string> ask_text(const Function& function, Arguments... arguments) {
  std::array<char, 128> text{};
  const auto length = static_cast<unsigned>(text.size() - 1);
  if (function(arguments..., text.data(), length) != nvml::kSuccess) return std::nullopt;
  return std::string(text.data());
}

double number_in(nvml::ValueType type, std::uint64_t bits);
std::optional<double> number_in(const nvml::FieldValue& field);

// A request for nvmlDeviceGetFieldValues, which stays unanswered if that call fails.
nvml::FieldValue field_request(unsigned field, unsigned scope = 0);

// Answers the requests in place. Each has a status of its own, which a FaultWatch sees too.
void fill_fields(const Driver& driver, nvml::Device device, std::span<nvml::FieldValue> fields);

// The numbers in some fields of the whole device, from one call.
template <class... Fields>
auto ask_fields(const Driver& driver, nvml::Device device, Fields... ids) {
  std::array fields{field_request(ids)...};
  fill_fields(driver, device, fields);
  std::array<std::optional<double>, sizeof...(ids)> numbers;
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = number_in(fields[i]);
  return numbers;
}

}  // namespace stoker::telemetry
