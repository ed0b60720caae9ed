#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <tuple>

#include "stoker/error.h"
#include "stoker/telemetry.h"
#include "telemetry/gpu_fleet.h"
#include "telemetry/history.h"
#include "telemetry/host_probe.h"
#include "telemetry/process_table.h"

namespace stoker::telemetry {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kShortestInterval = 0.01;
constexpr double kLongestInterval = 86'400;

void add_job(Host& host, std::vector<Process> job) {
  std::optional<double> cpu;
  double bytes = 0;
  for (const Process& process : job) {
    if (process.cpu_percent) cpu = cpu.value_or(0) + *process.cpu_percent;
    bytes += static_cast<double>(process.resident_bytes.value_or(0));
  }
  host.values.set(Metric::kJobCpu, cpu);
  if (!job.empty()) host.values.set(Metric::kJobRam, bytes / 0x1p20);
  host.job = std::move(job);
}

}  // namespace

class Sampler::State {
 public:
  explicit State(const SamplerOptions& options)
      : history(options.capacity),
        thread([this, options](const std::stop_token& stop) { run(options, stop); }) {}

  const pid_t owner = getpid();
  std::atomic<int> job = 0;
  std::mutex mutex;  // guards the next three
  Snapshot latest;
  History history;
  std::exception_ptr failure;
  std::condition_variable_any changed;
  std::once_flag stopped;
  std::jthread thread;

 private:
  void run(const SamplerOptions& options, const std::stop_token& stop) {
    try {
      sample(options, stop);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failure = std::current_exception();
      changed.notify_all();
    }
  }

  void sample(const SamplerOptions& options, const std::stop_token& stop) {
    GpuFleet gpus(options);
    HostProbe host("/");
    ProcessTable processes("/proc");
    for (double due = steady_seconds(); !stop.stop_requested();) {
      Snapshot snapshot;
      gpus.read(snapshot, stop);
      if (stop.stop_requested()) return;
      snapshot.time = epoch_seconds();
      snapshot.host = host.read();
      processes.next_round();
      for (Gpu& gpu : snapshot.gpus) {
        if (!gpu.processes) continue;
        for (Process& process : *gpu.processes) processes.describe(process);
      }
      if (const int pid = job) add_job(snapshot.host, processes.family_of(pid));

      std::unique_lock lock(mutex);
      snapshot.sequence = latest.sequence + 1;
      history.add(snapshot);
      latest = std::move(snapshot);
      changed.notify_all();
      // Keep to the beat. After a late reading start a new one, as a rate needs time to pass.
      const double now = steady_seconds();
      const bool late = latest.sequence == 1 || due + options.interval < now;
      due = (late ? now : due) + options.interval;
      changed.wait_for(lock, stop, Seconds(due - now), [] { return false; });
    }
  }
};

Sampler::Sampler(const SamplerOptions& options) {
  const bool in_range =
      options.interval >= kShortestInterval && options.interval <= kLongestInterval;
  if (!in_range) {
    throw InputError(concat("the interval is ", options.interval, " seconds, but it must be from ",
                            kShortestInterval, " to ", kLongestInterval));
  }
  state_ = std::make_unique<State>(options);
}

Sampler::~Sampler() {
  // A forked child has the state but not the thread, which may have held the mutex.
  if (state_->owner != getpid()) std::ignore = state_.release();
}

std::optional<Snapshot> Sampler::wait(std::uint64_t after, double seconds) const {
  std::unique_lock lock(state_->mutex);
  const auto ready = [&] { return state_->failure || state_->latest.sequence > after; };
  if (!state_->changed.wait_for(lock, Seconds(seconds), ready)) return std::nullopt;
  if (state_->failure) std::rethrow_exception(state_->failure);
  return state_->latest;
}

void Sampler::follow(int pid) {
  state_->job = pid;
}

std::vector<Series> Sampler::history() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->history.by_device();
}

std::string Sampler::drain_rows(std::size_t metrics) {
  const std::scoped_lock lock(state_->mutex);
  return state_->history.drain_rows(metrics);
}

void Sampler::stop() {
  if (state_->owner != getpid()) return;
  std::call_once(state_->stopped, [&] {
    state_->thread.request_stop();
    state_->thread.join();
  });
}

}  // namespace stoker::telemetry
