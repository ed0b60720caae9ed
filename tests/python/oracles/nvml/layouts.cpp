// Stoker's own declarations must match NVIDIA's header, or the stand-in does not compile.
#include <nvml.h>

#include <cstddef>

#include "telemetry/nvml_types.h"

using namespace stoker::telemetry::nvml;

#define SAME_MEMBER(ours, member, theirs, their_member)                     \
  static_assert(offsetof(ours, member) == offsetof(theirs, their_member) && \
                sizeof(ours::member) == sizeof(theirs::their_member))
#define SAME_VALUE(ours, theirs) static_assert(static_cast<int>(ours) == static_cast<int>(theirs))

static_assert(sizeof(PciInfo) == sizeof(nvmlPciInfo_t));
SAME_MEMBER(PciInfo, legacy_bus_id, nvmlPciInfo_t, busIdLegacy);
SAME_MEMBER(PciInfo, bus_id, nvmlPciInfo_t, busId);
static_assert(sizeof(Utilization) == sizeof(nvmlUtilization_t));
SAME_MEMBER(Utilization, memory, nvmlUtilization_t, memory);
static_assert(sizeof(Memory) == sizeof(nvmlMemory_t));
SAME_MEMBER(Memory, free, nvmlMemory_t, free);
SAME_MEMBER(Memory, used, nvmlMemory_t, used);
static_assert(version_tag<MemoryV2>(2) == nvmlMemory_v2);
SAME_MEMBER(MemoryV2, reserved, nvmlMemory_v2_t, reserved);
SAME_MEMBER(MemoryV2, free, nvmlMemory_v2_t, free);
SAME_MEMBER(MemoryV2, used, nvmlMemory_v2_t, used);
static_assert(version_tag<Temperature>(1) == nvmlTemperature_v1);
SAME_MEMBER(Temperature, degrees, nvmlTemperature_t, temperature);
static_assert(version_tag<TemperatureMargin>(1) == nvmlMarginTemperature_v1);
static_assert(sizeof(ProcessRecord) == sizeof(nvmlProcessInfo_t));
static_assert(offsetof(ProcessRecord, gpu_instance) == sizeof(nvmlProcessInfo_v1_t));
SAME_MEMBER(ProcessRecord, memory, nvmlProcessInfo_t, usedGpuMemory);
SAME_MEMBER(ProcessRecord, gpu_instance, nvmlProcessInfo_t, gpuInstanceId);
static_assert(sizeof(Sample) == sizeof(nvmlSample_t));
SAME_MEMBER(Sample, bits, nvmlSample_t, sampleValue);
static_assert(sizeof(FieldValue) == sizeof(nvmlFieldValue_t));
SAME_MEMBER(FieldValue, scope, nvmlFieldValue_t, scopeId);
SAME_MEMBER(FieldValue, type, nvmlFieldValue_t, valueType);
SAME_MEMBER(FieldValue, status, nvmlFieldValue_t, nvmlReturn);
SAME_MEMBER(FieldValue, bits, nvmlFieldValue_t, value);
static_assert(sizeof(LicensableFeatures) == sizeof(nvmlGridLicensableFeatures_t));
SAME_MEMBER(LicensableFeatures, features, nvmlGridLicensableFeatures_t, gridLicensableFeatures);
SAME_MEMBER(LicensableFeature, licensed, nvmlGridLicensableFeature_t, featureState);
static_assert(sizeof(GpmSupport) == sizeof(nvmlGpmSupport_t));
static_assert(sizeof(GpmMetric) == sizeof(nvmlGpmMetric_t));
SAME_MEMBER(GpmMetric, status, nvmlGpmMetric_t, nvmlReturn);
SAME_MEMBER(GpmMetric, value, nvmlGpmMetric_t, value);
static_assert(sizeof(GpmQuery) >= sizeof(nvmlGpmMetricsGet_t));
static_assert(offsetof(GpmQuery, metrics) == offsetof(nvmlGpmMetricsGet_t, metrics));
SAME_MEMBER(GpmQuery, after, nvmlGpmMetricsGet_t, sample2);

SAME_VALUE(kNoPermission, NVML_ERROR_NO_PERMISSION);
SAME_VALUE(kInsufficientSize, NVML_ERROR_INSUFFICIENT_SIZE);
SAME_VALUE(kDriverNotLoaded, NVML_ERROR_DRIVER_NOT_LOADED);
SAME_VALUE(kLibraryNotFound, NVML_ERROR_LIBRARY_NOT_FOUND);
SAME_VALUE(kFunctionNotFound, NVML_ERROR_FUNCTION_NOT_FOUND);
SAME_VALUE(kGpuIsLost, NVML_ERROR_GPU_IS_LOST);
SAME_VALUE(kBlockedBySystem, NVML_ERROR_OPERATING_SYSTEM);
SAME_VALUE(kVersionMismatch, NVML_ERROR_LIB_RM_VERSION_MISMATCH);
SAME_VALUE(kInsufficientPower, NVML_ERROR_INSUFFICIENT_POWER);
SAME_VALUE(kTimeout, NVML_ERROR_TIMEOUT);
SAME_VALUE(kInterruptIssue, NVML_ERROR_IRQ_ISSUE);
SAME_VALUE(kResetRequired, NVML_ERROR_RESET_REQUIRED);
SAME_VALUE(kGpuNotFound, NVML_ERROR_GPU_NOT_FOUND);
SAME_VALUE(kUnknownError, NVML_ERROR_UNKNOWN);
SAME_VALUE(kWddm, NVML_DRIVER_WDDM);
SAME_VALUE(kVideoClock, NVML_CLOCK_VIDEO);
SAME_VALUE(kGraphicsClock, NVML_CLOCK_GRAPHICS);
SAME_VALUE(kSmClock, NVML_CLOCK_SM);
SAME_VALUE(kMemoryClock, NVML_CLOCK_MEM);
SAME_VALUE(kCoreSensor, NVML_TEMPERATURE_GPU);
SAME_VALUE(kShutdownThreshold, NVML_TEMPERATURE_THRESHOLD_SHUTDOWN);
SAME_VALUE(kSlowdownThreshold, NVML_TEMPERATURE_THRESHOLD_SLOWDOWN);
SAME_VALUE(kGpuSamples, NVML_GPU_UTILIZATION_SAMPLES);
SAME_VALUE(kMemorySamples, NVML_MEMORY_UTILIZATION_SAMPLES);
SAME_VALUE(kPcieTx, NVML_PCIE_UTIL_TX_BYTES);
SAME_VALUE(kPcieRx, NVML_PCIE_UTIL_RX_BYTES);
SAME_VALUE(kPeerRead, NVML_P2P_CAPS_INDEX_READ);
SAME_VALUE(kPeerNvLink, NVML_P2P_CAPS_INDEX_NVLINK);
SAME_VALUE(kPeerOk, NVML_P2P_STATUS_OK);
SAME_VALUE(kPeerUnknown, NVML_P2P_STATUS_UNKNOWN);
SAME_VALUE(kUnknownPState, NVML_PSTATE_UNKNOWN);
SAME_VALUE(kVgpuMode, NVML_GPU_VIRTUALIZATION_MODE_VGPU);
static_assert(kMaxNvLinks >= NVML_NVLINK_MAX_LINKS);
SAME_VALUE(kGpmGraphics, NVML_GPM_METRIC_GRAPHICS_UTIL);
SAME_VALUE(kGpmSm, NVML_GPM_METRIC_SM_UTIL);
SAME_VALUE(kGpmOccupancy, NVML_GPM_METRIC_SM_OCCUPANCY);
SAME_VALUE(kGpmTensor, NVML_GPM_METRIC_ANY_TENSOR_UTIL);
SAME_VALUE(kGpmDram, NVML_GPM_METRIC_DRAM_BW_UTIL);
SAME_VALUE(kFieldMemoryTemperature, NVML_FI_DEV_MEMORY_TEMP);
SAME_VALUE(kFieldCommonLinkSpeed, NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON);
SAME_VALUE(kFieldLinkSpeed, NVML_FI_DEV_NVLINK_GET_SPEED);
SAME_VALUE(kFieldLinkTx, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX);
SAME_VALUE(kFieldLinkRx, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX);
SAME_VALUE(kFieldLinkReplays, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY);
SAME_VALUE(kFieldLinkRecoveries, NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY);
SAME_VALUE(kFieldLinkCrc, NVML_FI_DEV_NVLINK_ERROR_DL_CRC);
SAME_VALUE(kFieldLinkRecoveryEvents, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS);
SAME_VALUE(kFieldCorrectedSinceLoad, NVML_FI_DEV_ECC_SBE_VOL_TOTAL);
SAME_VALUE(kFieldUncorrectedSinceLoad, NVML_FI_DEV_ECC_DBE_VOL_TOTAL);
SAME_VALUE(kFieldCorrectedEver, NVML_FI_DEV_ECC_SBE_AGG_TOTAL);
SAME_VALUE(kFieldUncorrectedEver, NVML_FI_DEV_ECC_DBE_AGG_TOTAL);
SAME_VALUE(kFieldEnergy, NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION);
SAME_VALUE(kFieldPcieReplays, NVML_FI_DEV_PCIE_REPLAY_COUNTER);
SAME_VALUE(kFieldAveragePower, NVML_FI_DEV_POWER_AVERAGE);
SAME_VALUE(kFieldInstantPower, NVML_FI_DEV_POWER_INSTANT);
SAME_VALUE(kFieldShutdownMargin, NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT);
SAME_VALUE(kFieldSlowdownMargin, NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT);
SAME_VALUE(kFieldRecoveryAction, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);
SAME_VALUE(ValueType::kDouble, NVML_VALUE_TYPE_DOUBLE);
SAME_VALUE(ValueType::kUint, NVML_VALUE_TYPE_UNSIGNED_INT);
SAME_VALUE(ValueType::kLonglong, NVML_VALUE_TYPE_SIGNED_LONG_LONG);
SAME_VALUE(ValueType::kInt, NVML_VALUE_TYPE_SIGNED_INT);
SAME_VALUE(ValueType::kUshort, NVML_VALUE_TYPE_UNSIGNED_SHORT);
