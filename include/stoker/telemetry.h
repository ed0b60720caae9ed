// Readings of the GPUs and of their host, and the thread that takes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "stoker/telemetry_metrics.h"

namespace stoker::telemetry {

// Strings hold whatever bytes the driver or the kernel gave, which need not be UTF-8.
struct Process {
  int pid = 0;
  bool compute = true;  // false: it only draws
  std::optional<int> gpu_instance;
  std::optional<double> gpu_memory;  // MiB
  // The rest is absent where the process is in another PID namespace.
  std::optional<std::string> username;
  std::vector<std::string> arguments;  // may hold secrets, even the first if it was retitled
  std::optional<double> cpu_percent;   // 100 is one core
  std::optional<std::int64_t> resident_bytes;
};

// Compute instances of one GPU instance share its memory and activity: do not add them up.
struct MigDevice {
  int index = 0;
  std::optional<int> gpu_instance;
  std::optional<int> compute_instance;
  std::optional<std::string> uuid;
  std::optional<std::string> profile;  // such as "1g.10gb"
  Values values;
};

struct NvLink {
  int index = 0;
  bool active = false;
  std::optional<double> speed;  // MB/s, as are the next two
  std::optional<double> tx;
  std::optional<double> rx;
  std::optional<double> errors;  // since the driver loaded: recoveries, and before Blackwell
                                 // replays and CRC errors too
};

struct Peer {
  int index = 0;
  std::optional<std::string> path;  // "NVLink", or a PCIe distance as `nvidia-smi topo` spells it
  std::optional<bool> access;
};

// Settings and lifetime counts, under nvidia-smi's names and in its words.
using Details = std::map<std::string, std::variant<std::string, std::int64_t>>;

struct Gpu {
  int index = 0;  // NVML's, which is not CUDA's: join on the UUID
  std::optional<std::string> name;
  std::optional<std::string> uuid;
  std::optional<std::string> bus_id;
  std::optional<int> minor;
  std::optional<std::string> error;       // why it is unfit for work; it may still give some values
  std::optional<std::string> last_fault;  // the driver's newest error, even if it has since passed
  std::optional<bool> mig_enabled;
  std::optional<bool> licensed;  // vGPUs only
  Values values;
  std::optional<std::vector<Process>> processes;
  std::vector<MigDevice> mig_devices;
  std::vector<NvLink> nvlinks;
  std::vector<Peer> peers;
  Details details;
};

struct Host {
  Values values;
  std::vector<double> core_percent;  // of the cores that this process may run on
  std::vector<Process> job;          // the process given to Sampler::follow, and its descendants
};

enum class DriverState : std::uint8_t { kReady, kAbsent, kMismatch, kDenied, kHung, kFailed };

struct Snapshot {
  std::uint64_t sequence = 0;  // from 1
  double time = 0;             // seconds since the epoch
  DriverState driver_state = DriverState::kAbsent;
  std::optional<std::string> driver_version;
  std::optional<std::string> cuda_version;  // the newest that the driver supports
  std::vector<Gpu> gpus;
  Host host;
};

// The readings of one device over time, by column. A column that was never known stays empty.
struct Series {
  std::string device;  // "3" for a GPU, "3:1" for one of its GPU instances, or "host"
  std::vector<double> time;
  std::vector<std::vector<float>> columns;

  void append(double when, std::span<const float> row);
};

struct SamplerOptions {
  double interval = 0.5;  // seconds between readings
  double window = 0;      // utilisation covers this many seconds, or all since the last reading
  double patience = 3;    // a GPU that takes longer is reported as not responding
  std::size_t capacity = 100'000;  // rows of history, one per device and reading
  bool details = false;            // also read each GPU's Details, which costs the driver more
};

// Takes readings on its own thread from construction on. Rates (CPU, traffic, activity) are known
// from the second reading. No method calls the driver, so none can hang with it, and any thread may
// call any of them. Without a driver the host is still read.
class Sampler {
 public:
  explicit Sampler(const SamplerOptions& options = {});
  ~Sampler();
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  // The newest snapshot, once its sequence exceeds `after`; nothing if `seconds` pass first.
  std::optional<Snapshot> wait(std::uint64_t after, double seconds) const;

  // Reports this process and its descendants as the job.
  void follow(int pid);

  // A copy of the history, with one column for each Metric.
  std::vector<Series> history() const;

  // Empties the history into CSV rows: time, device, then the first `metrics`, blank where unknown.
  std::string drain_rows(std::size_t metrics = kMetricNames.size());

  // Takes no more readings. The history stays.
  void stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace stoker::telemetry
