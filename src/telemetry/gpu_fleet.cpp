#include "telemetry/gpu_fleet.h"

#include <chrono>
#include <thread>
#include <utility>

#include "telemetry/rate.h"

namespace stoker::telemetry {
namespace {

using namespace std::chrono_literals;

// Without persistence mode, initialisation wakes each GPU in turn.
constexpr double kOpeningPatienceFactor = 5;

// Unlike std::async's, this future does not wait for its thread when it is dropped.
template <class Work>
auto start_detached(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

// Even after `stop` a call gets one more slice, so that a healthy one does not outlive the process.
template <class Result>
bool arrives(const std::future<Result>& result, double deadline, const std::stop_token& stop) {
  for (bool last = false; !last && steady_seconds() < deadline;) {
    last = stop.stop_requested();
    if (result.wait_for(100ms) == std::future_status::ready) return true;
  }
  return result.wait_for(0s) == std::future_status::ready;
}

}  // namespace

GpuFleet::GpuFleet(const SamplerOptions& options)
    : options_(options),
      opening_(start_detached([] { return std::make_shared<const Driver>(); })),
      opening_deadline_(steady_seconds() + kOpeningPatienceFactor * options.patience) {}

void GpuFleet::read(Snapshot& snapshot, const std::stop_token& stop) {
  if (!driver_) open(stop);
  snapshot.driver_state = driver_ ? driver_->state : DriverState::kHung;
  if (snapshot.driver_state != DriverState::kReady) return;
  snapshot.driver_version = driver_->version;
  snapshot.cuda_version = driver_->cuda_version;

  for (Slot& slot : slots_) {
    if (slot.pending.valid()) continue;  // still inside its last call
    slot.pending = start_detached([probe = slot.probe] { return probe->read(); });
    slot.deadline = steady_seconds() + options_.patience;
  }
  for (Slot& slot : slots_) snapshot.gpus.push_back(collect(slot, stop));
  if (mapping_.valid() && arrives(mapping_, mapping_deadline_, stop)) peers_ = mapping_.get();
  for (std::size_t i = 0; i < peers_.size(); ++i) snapshot.gpus[i].peers = peers_[i];
}

void GpuFleet::open(const std::stop_token& stop) {
  if (!arrives(opening_, opening_deadline_, stop)) return;
  driver_ = opening_.get();
  if (driver_->state != DriverState::kReady) return;
  slots_.resize(driver_->device_count);
  for (unsigned index = 0; index < slots_.size(); ++index) {
    slots_[index].probe = std::make_shared<GpuProbe>(driver_, index, options_);
    slots_[index].last.index = static_cast<int>(index);
  }
  mapping_ = start_detached([driver = driver_] { return read_topology(*driver); });
  mapping_deadline_ = steady_seconds() + options_.patience;
}

Gpu GpuFleet::collect(Slot& slot, const std::stop_token& stop) {
  if (arrives(slot.pending, slot.deadline, stop)) return slot.last = slot.pending.get();
  Gpu silent;
  silent.index = slot.last.index;
  silent.name = slot.last.name;
  silent.uuid = slot.last.uuid;
  silent.bus_id = slot.last.bus_id;
  silent.minor = slot.last.minor;
  silent.last_fault = slot.last.last_fault;
  silent.error = "not responding: a call into the driver has not returned";
  return silent;
}

}  // namespace stoker::telemetry
