// A scriptable NVML. The real header declares each function, so a wrong signature does not compile.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "script.h"

namespace {

constexpr unsigned long long kMiB = 1 << 20;
constexpr unsigned kAda = 89, kBlackwell = 100;

// Ten times the compute capability.
unsigned architecture(nvmlDevice_t device) {
  return number(device, "capability", "80");
}

// `mig` lists each slot's GPU instance and used MiB; instance -1 leaves the slot empty.
bool has_mig(nvmlDevice_t device) {
  return !setting(device, "mig", "").empty();
}

nvmlReturn_t utilization_at(nvmlDevice_t device, double time, unsigned* percent) {
  if (has_mig(device)) return NVML_ERROR_NOT_SUPPORTED;
  if (setting(device, "util", "") != "alternate") return answer(device, "util", "97", percent);
  *percent = std::fmod(time, 2) < 1 ? 100 : 0;
  return NVML_SUCCESS;
}

// `processes` lists PID, MiB (-1 if unknown) and GPU instance.
nvmlReturn_t list_processes(nvmlDevice_t device, const char* key, std::size_t stride,
                            unsigned* count, void* out) {
  if (const auto status = status_of(setting(device, key, ""))) return status;
  if (has_mig(device) && slot_of(device) < 0) return NVML_ERROR_NO_PERMISSION;
  auto all = rows(device, key);
  if (has_mig(device)) {
    const auto instance = rows(device, "mig")[slot_of(device)][0];
    std::erase_if(all, [&](const auto& row) { return row[2] != instance; });
  }
  const bool fits = all.size() <= *count;
  *count = all.size();
  if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
  if (!all.empty()) std::memset(out, 0x55, stride * all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const nvmlProcessInfo_t record{static_cast<unsigned>(all[i][0]),
                                   all[i][1] < 0 ? -1ULL : all[i][1] * kMiB,
                                   all[i].size() > 2 ? static_cast<unsigned>(all[i][2]) : -1U, -1U};
    std::memcpy(static_cast<char*>(out) + i * stride, &record, std::min(stride, sizeof record));
  }
  return NVML_SUCCESS;
}

nvmlReturn_t memory_of(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (const auto status = answer(device, "used", "20000", &memory->used)) return status;
  const bool whole = slot_of(device) < 0;
  memory->used = (whole ? memory->used : rows(device, "mig")[slot_of(device)][1]) * kMiB;
  memory->total = (whole ? 81920 : 19968) * kMiB;
  memory->reserved = (whole ? 869 : 0) * kMiB;
  memory->free = memory->total - memory->reserved - memory->used;
  return NVML_SUCCESS;
}

}  // namespace

#define FAIL_IF_SCRIPTED() \
  if (const auto status = status_of(setting(device, __func__, ""))) return status

#define NUMBER(function, Type, key, otherwise)            \
  nvmlReturn_t function(nvmlDevice_t device, Type* out) { \
    FAIL_IF_SCRIPTED();                                   \
    return answer(device, key, otherwise, out);           \
  }

extern "C" {

nvmlReturn_t nvmlShutdown() {
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlSystemGetDriverVersion(char* out, unsigned length) {
  return write(setting(nullptr, "driver", "580.65.06"), out, length);
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* out, unsigned length) {
  FAIL_IF_SCRIPTED();
  const std::string name = setting(device, "name", "NVIDIA A100-SXM4-80GB");
  return write(slot_of(device) < 0 ? name : name + " MIG 1g.20gb", out, length);
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* out, unsigned length) {
  FAIL_IF_SCRIPTED();
  const std::string gpu = std::to_string(gpu_of(device));
  return write(slot_of(device) < 0 ? "GPU-" + gpu : "MIG-" + gpu + std::to_string(slot_of(device)),
               out, length);
}
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) {
  FAIL_IF_SCRIPTED();
  *minor = gpu_of(device) ^ 1;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  FAIL_IF_SCRIPTED();
  rates->memory = 40;
  return utilization_at(device, now(), &rates->gpu);
}
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* out) {
  FAIL_IF_SCRIPTED();
  nvmlMemory_v2_t memory{};
  const auto status = memory_of(device, &memory);
  *out = {memory.total, memory.free, memory.used + memory.reserved};
  return status;
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t,
                                      unsigned* out) {
  FAIL_IF_SCRIPTED();
  return answer(device, "temperature", "61", out);
}
nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device,
                                               nvmlTemperatureThresholds_t kind, unsigned* out) {
  FAIL_IF_SCRIPTED();
  *out = kind == NVML_TEMPERATURE_THRESHOLD_SLOWDOWN ? 89 : 92;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t kind, unsigned* out) {
  FAIL_IF_SCRIPTED();
  if (kind == NVML_CLOCK_VIDEO) return answer(device, "video_clock", "1275", out);
  return kind == NVML_CLOCK_MEM ? answer(device, "memory_clock", "1593", out)
                                : answer(device, "clock", "1395", out);
}
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t kind, unsigned* out) {
  FAIL_IF_SCRIPTED();
  *out = kind == NVML_CLOCK_MEM ? 1593 : 1410;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned* out, unsigned*) {
  FAIL_IF_SCRIPTED();
  return answer(device, "encoder", "3", out);
}
nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned* out, unsigned*) {
  FAIL_IF_SCRIPTED();
  return answer(device, "decoder", "4", out);
}
NUMBER(nvmlDeviceGetFanSpeed, unsigned, "fan", "!3")
NUMBER(nvmlDeviceGetPowerUsage, unsigned, "milliwatts", "310250")
NUMBER(nvmlDeviceGetPowerManagementLimit, unsigned, "limit", "500000")
NUMBER(nvmlDeviceGetEnforcedPowerLimit, unsigned, "enforced_limit", "400000")
NUMBER(nvmlDeviceGetPerformanceState, nvmlPstates_t, "pstate", "0")
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "generation", "4")
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "max_generation", "4")
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "width", "16")
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "max_width", "16")

#if OLD_DRIVER

nvmlReturn_t nvmlInit() {
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetCount(unsigned* count) {
  return answer(nullptr, "gpus", "1", count);
}
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  *device = handle(index);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* out) {
  FAIL_IF_SCRIPTED();
  return list_processes(device, "processes", sizeof *out, count, out);
}
NUMBER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "reasons", "0")

#else

nvmlReturn_t nvmlInit_v2() {
  return status_of(setting(nullptr, "init", ""));
}
nvmlReturn_t nvmlInitWithFlags(unsigned) {
  return nvmlInit_v2();
}
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return answer(nullptr, "gpus", "1", count);
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* out) {
  return answer(nullptr, "cuda", "13000", out);
}
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = handle(index);
  return status_of(setting(*device, "handle", ""));
}
nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  FAIL_IF_SCRIPTED();
  *index = gpu_of(device);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  FAIL_IF_SCRIPTED();
  std::snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", 10 + gpu_of(device));
  pci->domain = pci->device = 0;
  pci->bus = 10 + gpu_of(device);
  pci->pciDeviceId = 0x20B210DE;
  pci->pciSubSystemId = 0x146310DE;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char* out, unsigned length) {
  FAIL_IF_SCRIPTED();
  return write("0324000000" + std::to_string(gpu_of(device)), out, length);
}
nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char* out, unsigned length) {
  FAIL_IF_SCRIPTED();
  return write("92.00.36.00.01", out, length);
}
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  FAIL_IF_SCRIPTED();
  *major = architecture(device) / 10;
  *minor = architecture(device) % 10;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetDriverModel_v2(nvmlDevice_t device, nvmlDriverModel_t* current,
                                         nvmlDriverModel_t* pending) {
  FAIL_IF_SCRIPTED();
  *current = *pending = NVML_DRIVER_WDDM;
  return number(device, "wsl", "0") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t* current,
                                  nvmlEnableState_t* pending) {
  FAIL_IF_SCRIPTED();
  *current = NVML_FEATURE_ENABLED;
  *pending = NVML_FEATURE_DISABLED;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  FAIL_IF_SCRIPTED();
  *corrected = 2;
  *uncorrected = 1;
  *pending = number(device, "remap_pending", "0");
  *failed = number(device, "remap_failed", "0");
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned* least,
                                                          unsigned* most) {
  FAIL_IF_SCRIPTED();
  *least = 100'000;
  *most = 550'000;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t* out) {
  FAIL_IF_SCRIPTED();
  if (out->version != nvmlMarginTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  if (architecture(device) < kAda) return NVML_ERROR_NOT_SUPPORTED;
  out->marginTemperature = 87 - static_cast<int>(number(device, "temperature", "61"));
  return NVML_SUCCESS;
}
NUMBER(nvmlDeviceGetPowerManagementDefaultLimit, unsigned, "default_limit", "450000")
NUMBER(nvmlDeviceGetComputeMode, nvmlComputeMode_t, "compute_mode", "3")
NUMBER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, "persistence", "1")
NUMBER(nvmlDeviceGetDisplayActive, nvmlEnableState_t, "display", "0")
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  FAIL_IF_SCRIPTED();
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return memory_of(device, memory);
}
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* out) {
  FAIL_IF_SCRIPTED();
  if (out->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return answer(device, "temperature", "61", &out->temperature);
}
NUMBER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "reasons", "0")

// Five samples a second, for the last twenty seconds.
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t kind,
                                  unsigned long long since, nvmlValueType_t* type, unsigned* count,
                                  nvmlSample_t* samples) {
  FAIL_IF_SCRIPTED();
  if (const auto status = status_of(setting(device, "samples", ""))) return status;
  constexpr unsigned long long kPeriod = 200'000, kKept = 100;
  const auto newest = static_cast<unsigned long long>(now() * 1e6) / kPeriod;
  const unsigned room = *count;
  *type = NVML_VALUE_TYPE_UNSIGNED_INT;
  *count = samples == nullptr ? kKept : 0;
  for (auto tick = std::max(since / kPeriod, newest - kKept) + 1;
       samples != nullptr && tick <= newest && *count < room; ++tick) {
    nvmlSample_t& sample = samples[(*count)++];
    sample.timeStamp = tick * kPeriod;
    sample.sampleValue.ullVal = -1ULL;  // only the member that `type` names is meaningful
    const double time = (tick + 0.5) * kPeriod / 1e6;
    if (const auto status = utilization_at(device, time, &sample.sampleValue.uiVal)) return status;
    if (kind == NVML_MEMORY_UTILIZATION_SAMPLES) sample.sampleValue.uiVal = 40;
  }
  return *count > 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* out) {
  FAIL_IF_SCRIPTED();
  return list_processes(device, "processes", number(device, "record_bytes", "24"), count, out);
}
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* out) {
  FAIL_IF_SCRIPTED();
  return list_processes(device, "graphics", number(device, "record_bytes", "24"), count, out);
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t way,
                                         unsigned* out) {
  FAIL_IF_SCRIPTED();
  usleep(20'000);
  *out = way == NVML_PCIE_UTIL_TX_BYTES ? 250'000 : 6'000'000;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* out) {
  FAIL_IF_SCRIPTED();
  if (link >= number(device, "links", "0")) return NVML_ERROR_NOT_SUPPORTED;
  *out = link < number(device, "links_down", "0") ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
  return NVML_SUCCESS;
}
// `field_errors` lists the id and status of each field that fails.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  FAIL_IF_SCRIPTED();
  if (const auto status = status_of(setting(device, "all", ""))) return status;
  const double seconds = now() - start;
  const unsigned errors = number(device, "link_errors", "0"), capability = architecture(device);
  const auto failing = rows(device, "field_errors");
  for (nvmlFieldValue_t* field = fields; field != fields + count; ++field) {
    const auto give = [&](long long value, bool supported = true) {
      field->nvmlReturn = supported ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
      field->valueType =
          value < 0 ? NVML_VALUE_TYPE_SIGNED_INT : NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
      field->value.ullVal = value < 0 ? static_cast<unsigned>(value) : value;
    };
    const unsigned link_errors = field->scopeId == 1 ? errors : 0;
    // clang-format off
    switch (field->fieldId) {
      case NVML_FI_DEV_ECC_SBE_VOL_TOTAL: give(30); break;
      case NVML_FI_DEV_ECC_DBE_VOL_TOTAL: give(0); break;
      case NVML_FI_DEV_ECC_SBE_AGG_TOTAL: give(500); break;
      case NVML_FI_DEV_ECC_DBE_AGG_TOTAL: give(6); break;
      case NVML_FI_DEV_PCIE_REPLAY_COUNTER: give(7); break;
      case NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION: give(123'456'789'012); break;
      case NVML_FI_DEV_POWER_AVERAGE: give(308'500, capability > 80); break;
      case NVML_FI_DEV_POWER_INSTANT: give(325'680); break;
      case NVML_FI_DEV_MEMORY_TEMP: give(70); break;
      case NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT: give(-8, capability >= kAda); break;
      case NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT: give(-2, capability >= kAda); break;
      case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: give(number(device, "recovery", "0")); break;
      case NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON: give(25'000); break;
      case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX: give(seconds * 1e9 / 1024); break;
      case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX: give(seconds * 2e9 / 1024); break;
      case NVML_FI_DEV_NVLINK_ERROR_DL_CRC: give(link_errors, capability < kBlackwell); break;
      case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS: give(link_errors, capability >= kBlackwell); break;
      default: give(0, false);
    }
    // clang-format on
    for (const auto& row : failing) {
      if (row[0] == field->fieldId) field->nvmlReturn = static_cast<nvmlReturn_t>(row[1]);
    }
  }
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b,
                                                 nvmlGpuTopologyLevel_t* level) {
  *level = gpu_of(a) / 4 == gpu_of(b) / 4 ? NVML_TOPOLOGY_MULTIPLE : NVML_TOPOLOGY_SYSTEM;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t kind,
                                    nvmlGpuP2PStatus_t* status) {
  const bool linked = number(a, "links", "0") > 0 && number(b, "links", "0") > 0;
  const bool near = kind != NVML_P2P_CAPS_INDEX_NVLINK && gpu_of(a) / 4 == gpu_of(b) / 4;
  *status = linked || near ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  FAIL_IF_SCRIPTED();
  *current = *pending = has_mig(device);
  return NVML_SUCCESS;
}
NUMBER(nvmlDeviceGetMaxMigDeviceCount, unsigned, "slots", "7")
NUMBER(nvmlDeviceGetComputeInstanceId, unsigned, "compute_instance", "0")
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t* out) {
  FAIL_IF_SCRIPTED();
  const auto slots = rows(device, "mig");
  if (slot >= slots.size() || slots[slot][0] < 0) return NVML_ERROR_NOT_FOUND;
  *out = handle(gpu_of(device), slot);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  FAIL_IF_SCRIPTED();
  *id = rows(device, "mig")[slot_of(device)][0];
  return NVML_SUCCESS;
}

NUMBER(nvmlDeviceGetVirtualizationMode, nvmlGpuVirtualizationMode_t, "virtualization", "0")
nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t* out) {
  FAIL_IF_SCRIPTED();
  out->isGridLicenseSupported = 1;
  out->licensableFeaturesCount = 2;
  out->gridLicensableFeatures[0].featureState = 0;
  return answer(device, "licensed", "0", &out->gridLicensableFeatures[1].featureState);
}

// Metric N reads 10 N percent, less the GPU instance's id.
struct nvmlGpmSample_st {
  double time;
  unsigned instance;
};
nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t* support) {
  FAIL_IF_SCRIPTED();
  if (support->version != NVML_GPM_SUPPORT_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return answer(device, "gpm", "0", &support->isSupportedDevice);
}
nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
  *sample = new nvmlGpmSample_st{};
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
  delete sample;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample) {
  FAIL_IF_SCRIPTED();
  *sample = {now(), instance};
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
  FAIL_IF_SCRIPTED();
  return nvmlGpmMigSampleGet(device, 0, sample);
}
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* query) {
  if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  if (query->sample2->time - query->sample1->time < 0.1) return NVML_ERROR_INVALID_ARGUMENT;
  for (unsigned i = 0; i < query->numMetrics; ++i) {
    query->metrics[i].nvmlReturn = NVML_SUCCESS;
    query->metrics[i].value = 10.0 * query->metrics[i].metricId - query->sample2->instance;
  }
  return NVML_SUCCESS;
}

#endif

}  // extern "C"
