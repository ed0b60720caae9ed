// The part of NVML's binary interface that Stoker uses, so that the build needs no NVIDIA header.
// The tests compare every layout and constant here with the real one.
#pragma once

#include <array>
#include <cstdint>

namespace stoker::telemetry::nvml {

using Device = struct OpaqueDevice*;
using GpmSample = struct OpaqueGpmSample*;

using Status = int;
inline constexpr Status kSuccess = 0;
inline constexpr Status kNoPermission = 4;
inline constexpr Status kInsufficientSize = 7;
inline constexpr Status kInsufficientPower = 8;
inline constexpr Status kDriverNotLoaded = 9;
inline constexpr Status kTimeout = 10;
inline constexpr Status kInterruptIssue = 11;
inline constexpr Status kLibraryNotFound = 12;
inline constexpr Status kFunctionNotFound = 13;
inline constexpr Status kGpuIsLost = 15;
inline constexpr Status kResetRequired = 16;
inline constexpr Status kBlockedBySystem = 17;
inline constexpr Status kVersionMismatch = 18;
inline constexpr Status kGpuNotFound = 28;
inline constexpr Status kUnknownError = 999;

inline constexpr unsigned kGraphicsClock = 0, kSmClock = 1, kMemoryClock = 2, kVideoClock = 3;
inline constexpr unsigned kCoreSensor = 0;
inline constexpr unsigned kShutdownThreshold = 0, kSlowdownThreshold = 1;
inline constexpr unsigned kGpuSamples = 1, kMemorySamples = 2;
inline constexpr unsigned kPcieTx = 0, kPcieRx = 1;
inline constexpr unsigned kPeerRead = 0, kPeerNvLink = 2, kPeerOk = 0, kPeerUnknown = 6;
inline constexpr unsigned kUnknownPState = 32;
inline constexpr unsigned kVgpuMode = 2;
inline constexpr unsigned kWddm = 0;
inline constexpr unsigned kMaxNvLinks = 36;
inline constexpr unsigned kGpmGraphics = 1, kGpmSm = 2, kGpmOccupancy = 3, kGpmTensor = 5,
                          kGpmDram = 10;

inline constexpr unsigned kFieldCorrectedSinceLoad = 3, kFieldUncorrectedSinceLoad = 4;
inline constexpr unsigned kFieldCorrectedEver = 5, kFieldUncorrectedEver = 6;
inline constexpr unsigned kFieldMemoryTemperature = 82;
inline constexpr unsigned kFieldEnergy = 83;  // mJ
inline constexpr unsigned kFieldPcieReplays = 94;
inline constexpr unsigned kFieldAveragePower = 185, kFieldInstantPower = 186;  // mW
inline constexpr unsigned kFieldShutdownMargin = 193, kFieldSlowdownMargin = 194;
inline constexpr unsigned kFieldRecoveryAction = 230;
inline constexpr unsigned kFieldCommonLinkSpeed = 90, kFieldLinkSpeed = 164;  // MB/s
inline constexpr unsigned kFieldLinkTx = 138, kFieldLinkRx = 139;             // cumulative KiB
inline constexpr unsigned kFieldLinkReplays = 161, kFieldLinkRecoveries = 162, kFieldLinkCrc = 163;
inline constexpr unsigned kFieldLinkRecoveryEvents = 215;  // for those three, from Blackwell on

// The first member of a versioned structure holds its size and version.
template <class Structure>
constexpr unsigned version_tag(unsigned version) {
  return static_cast<unsigned>(sizeof(Structure)) | (version << 24U);
}

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

struct Utilization {
  unsigned gpu, memory;
};

struct Memory {
  std::uint64_t total, free, used;
};

struct MemoryV2 {
  unsigned version;
  std::uint64_t total, reserved, free, used;
};

struct Temperature {
  unsigned version, sensor;
  int degrees;
};

struct TemperatureMargin {
  unsigned version;
  int degrees;
};

// The first version ends after `memory`.
struct ProcessRecord {
  unsigned pid;
  std::uint64_t memory;
  unsigned gpu_instance, compute_instance;
};

enum class ValueType : int { kDouble, kUint, kUlong, kUlonglong, kLonglong, kInt, kUshort };

struct Sample {
  std::uint64_t microseconds;
  std::uint64_t bits;  // a union, told apart by a ValueType
};

struct FieldValue {
  unsigned field, scope;
  std::int64_t microseconds, latency;
  ValueType type;
  Status status;
  std::uint64_t bits;
};

struct LicensableFeature {
  unsigned code, licensed;
  std::array<char, 128> licence, product;
  unsigned enabled;
  std::array<unsigned, 4> expiry;
};

struct LicensableFeatures {
  int supported;
  unsigned count;
  std::array<LicensableFeature, 3> features;
};

struct GpmSupport {
  unsigned version, supported;
};

struct GpmMetric {
  unsigned id;
  Status status;
  double value;
  std::array<const char*, 3> names;
};

struct GpmQuery {
  unsigned version, count;
  GpmSample before, after;
  std::array<GpmMetric, 1024> metrics;  // grows with each release of NVML, so leave room
};

}  // namespace stoker::telemetry::nvml
