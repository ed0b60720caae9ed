// A scriptable NVML. The real header declares each function, so a wrong signature does not compile.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "script.h"

namespace {

constexpr unsigned long long kMiB = 1 << 20;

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

#define NUMBER(function, Type, key, otherwise)            \
  nvmlReturn_t function(nvmlDevice_t device, Type* out) { \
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
  const std::string name = setting(device, "name", "NVIDIA A100-SXM4-80GB");
  return write(slot_of(device) < 0 ? name : name + " MIG 1g.20gb", out, length);
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* out, unsigned length) {
  const std::string gpu = std::to_string(gpu_of(device));
  return write(slot_of(device) < 0 ? "GPU-" + gpu : "MIG-" + gpu + std::to_string(slot_of(device)),
               out, length);
}
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) {
  *minor = gpu_of(device) ^ 1;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  rates->memory = 40;
  return utilization_at(device, now(), &rates->gpu);
}
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* out) {
  nvmlMemory_v2_t memory{};
  const auto status = memory_of(device, &memory);
  *out = {memory.total, memory.free, memory.used + memory.reserved};
  return status;
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t,
                                      unsigned* out) {
  return answer(device, "temperature", "61", out);
}
nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t, nvmlTemperatureThresholds_t kind,
                                               unsigned* out) {
  *out = kind == NVML_TEMPERATURE_THRESHOLD_SLOWDOWN ? 89 : 92;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t kind, unsigned* out) {
  return kind == NVML_CLOCK_MEM ? answer(device, "memory_clock", "1593", out)
                                : answer(device, "clock", "1395", out);
}
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t, nvmlClockType_t kind, unsigned* out) {
  *out = kind == NVML_CLOCK_MEM ? 1593 : 1410;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned* out, unsigned*) {
  return answer(device, "encoder", "3", out);
}
nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned* out, unsigned*) {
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
  *index = gpu_of(device);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  std::snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", 10 + gpu_of(device));
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return memory_of(device, memory);
}
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* out) {
  if (out->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return answer(device, "temperature", "61", &out->temperature);
}
NUMBER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "reasons", "0")

// Five samples a second, for the last twenty seconds.
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t kind,
                                  unsigned long long since, nvmlValueType_t* type, unsigned* count,
                                  nvmlSample_t* samples) {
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
  return list_processes(device, "processes", number(device, "record_bytes", "24"), count, out);
}
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* out) {
  return list_processes(device, "graphics", number(device, "record_bytes", "24"), count, out);
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t, nvmlPcieUtilCounter_t way, unsigned* out) {
  usleep(20'000);
  *out = way == NVML_PCIE_UTIL_TX_BYTES ? 250'000 : 6'000'000;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* out) {
  if (link >= number(device, "links", "0")) return NVML_ERROR_NOT_SUPPORTED;
  *out = link < number(device, "links_down", "0") ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  const double seconds = now() - start;
  const unsigned errors = number(device, "link_errors", "0");
  for (nvmlFieldValue_t* field = fields; field != fields + count; ++field) {
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    field->nvmlReturn = NVML_SUCCESS;
    auto& value = field->value.ullVal;
    // clang-format off
    switch (field->fieldId) {
      case NVML_FI_DEV_MEMORY_TEMP: value = 70; break;
      case NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON: value = 25'000; break;
      case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX: value = seconds * 1e9 / 1024; break;
      case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX: value = seconds * 2e9 / 1024; break;
      case NVML_FI_DEV_NVLINK_ERROR_DL_CRC: value = field->scopeId == 1 ? errors : 0; break;
      default: field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    }
    // clang-format on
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
  *current = *pending = has_mig(device);
  return NVML_SUCCESS;
}
NUMBER(nvmlDeviceGetMaxMigDeviceCount, unsigned, "slots", "7")
NUMBER(nvmlDeviceGetComputeInstanceId, unsigned, "compute_instance", "0")
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t* out) {
  const auto slots = rows(device, "mig");
  if (slot >= slots.size() || slots[slot][0] < 0) return NVML_ERROR_NOT_FOUND;
  *out = handle(gpu_of(device), slot);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  *id = rows(device, "mig")[slot_of(device)][0];
  return NVML_SUCCESS;
}

NUMBER(nvmlDeviceGetVirtualizationMode, nvmlGpuVirtualizationMode_t, "virtualization", "0")
nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t* out) {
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
nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t, unsigned instance, nvmlGpmSample_t sample) {
  *sample = {now(), instance};
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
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
