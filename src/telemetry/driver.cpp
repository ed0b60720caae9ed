#include "telemetry/driver.h"

#include <dlfcn.h>

#include <bit>
#include <sstream>

#include "stoker/error.h"

namespace stoker::telemetry {
namespace {

DriverState state_after(nvml::Status status) {
  switch (status) {
    case nvml::kSuccess:
      return DriverState::kReady;
    case nvml::kDriverNotLoaded:
    case nvml::kLibraryNotFound:
    case nvml::kFunctionNotFound:
      return DriverState::kAbsent;
    case nvml::kVersionMismatch:
      return DriverState::kMismatch;
    case nvml::kNoPermission:
    case nvml::kBlockedBySystem:
      return DriverState::kDenied;
    default:
      return DriverState::kFailed;
  }
}

// Drivers 535.43.02 through 535.86.10 added a member to the record without renaming the function.
bool has_long_process_records(const std::string& version) {
  int major = 0;
  char dot = 0;
  int minor = 0;
  std::istringstream(version) >> major >> dot >> minor;
  return major == 535 && minor >= 43 && minor <= 86;
}

std::size_t process_record_bytes_of(const std::string& version) {
  if (find_nvml_symbol({"nvmlDeviceGetComputeRunningProcesses_v3"}) != nullptr) {
    return has_long_process_records(version) ? 32 : 24;
  }
  return find_nvml_symbol({"nvmlDeviceGetComputeRunningProcesses_v2"}) != nullptr ? 24 : 16;
}

}  // namespace

void* find_nvml_symbol(std::initializer_list<const char*> names) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return nullptr;
  for (const char* name : names) {
    if (void* address = dlsym(library, name)) return address;
  }
  return nullptr;
}

// Initialisation is counted and cheap to repeat. It is never undone, as nvmlShutdown can hang too.
Driver::Driver() : state(state_after(NvmlFunction<>{"nvmlInit_v2", "nvmlInit"}())) {
  if (state != DriverState::kReady) return;
  version = ask_text(NvmlFunction<char*, unsigned>{"nvmlSystemGetDriverVersion"});
  process_record_bytes = process_record_bytes_of(version.value_or(""));
  const NvmlFunction<int*> cuda{"nvmlSystemGetCudaDriverVersion_v2",
                                "nvmlSystemGetCudaDriverVersion"};
  if (const auto number = ask<int>(cuda)) {
    cuda_version = concat(*number / 1000, ".", *number % 1000 / 10);
  }
  const NvmlFunction<unsigned*> count{"nvmlDeviceGetCount_v2", "nvmlDeviceGetCount"};
  state = state_after(count(&device_count));
}

double number_in(nvml::ValueType type, std::uint64_t bits) {
  switch (type) {
    case nvml::ValueType::kDouble:
      return std::bit_cast<double>(bits);
    case nvml::ValueType::kUint:
      return static_cast<std::uint32_t>(bits);
    case nvml::ValueType::kInt:
      return static_cast<std::int32_t>(bits);
    case nvml::ValueType::kUshort:
      return static_cast<std::uint16_t>(bits);
    case nvml::ValueType::kLonglong:
      return static_cast<double>(static_cast<std::int64_t>(bits));
    default:
      return static_cast<double>(bits);
  }
}

std::optional<double> number_in(const nvml::FieldValue& field) {
  if (field.status != nvml::kSuccess) return std::nullopt;
  return number_in(field.type, field.bits);
}

nvml::FieldValue field_request(unsigned field, unsigned scope) {
  nvml::FieldValue request{};
  request.field = field;
  request.scope = scope;
  request.status = nvml::kFunctionNotFound;
  return request;
}

void fill_fields(const Driver& driver, nvml::Device device, std::span<nvml::FieldValue> fields) {
  driver.fields(device, static_cast<int>(fields.size()), fields.data());
  for (const auto& field : fields) FaultWatch::note(field.status, driver.fields.name());
}

}  // namespace stoker::telemetry
