#include "operation.h"

#include <atomic>
#include <cstdint>
#include <mutex>

namespace simulator {
namespace {

thread_local Operation* innermost = nullptr;

struct Log {
  std::atomic<int> readers = 0;
  std::mutex mutex;
  std::string lines;
};

Log& log = *new Log;

}  // namespace

Operation::Operation(std::function<std::string()> describe)
    : describe_(std::move(describe)), outer_(std::exchange(innermost, this)) {}

Operation::~Operation() {
  if (innermost == this) innermost = outer_;
}

void Operation::close(Work values) {
  innermost = outer_;
  if (launched_on_) return submit(*launched_on_, std::move(values));
  for (auto& [stream, work] : held_) submit(stream, std::move(work));
}

void launch(cudaStream_t stream) {
  if (innermost == nullptr) {
    throw Refusal{cudaErrorNotSupported,
                  "the simulated device runs only dense ATen operators and Stoker's kernels"};
  }
  innermost->launched_on_ = stream;
  innermost->held_.clear();
  note("launch", stream, "kernel");
}

void submit(cudaStream_t stream, Work work) {
  for (const Operation* open = innermost; open != nullptr; open = open->outer_) {
    if (open->needs_values()) return;
  }
  if (innermost == nullptr) return enqueue(stream, std::move(work));
  innermost->held_.emplace_back(stream, std::move(work));
}

void release_held_work() {
  std::vector<std::pair<cudaStream_t, Work>> held;
  for (Operation* open = innermost; open != nullptr; open = open->outer_) {
    held.insert(held.begin(), open->held_.begin(), open->held_.end());
    open->held_.clear();
  }
  for (auto& [stream, work] : held) enqueue(stream, std::move(work));
}

void note(const char* kind, cudaStream_t stream, const std::string& name) {
  if (log.readers == 0) return;
  const Operation* outermost = innermost;
  while (outermost != nullptr && outermost->outer_ != nullptr) outermost = outermost->outer_;
  const bool captured = stream != kEveryStream && capture_state(stream).graph != nullptr;
  const std::string line = std::string(kind) + '\t' +
                           std::to_string(reinterpret_cast<intptr_t>(stream)) + '\t' +
                           (captured ? "captured" : "") + '\t' +
                           (outermost != nullptr ? outermost->describe_() : name) + '\n';
  const std::lock_guard lock(log.mutex);
  log.lines += line;
}

// Starts to keep the log, and returns the place in it to pass to `simulator_close_log`.
extern "C" size_t simulator_open_log() {
  const std::lock_guard lock(log.mutex);
  if (log.readers++ == 0) log.lines.clear();
  return log.lines.size();
}

// A line for each call since then. The text lasts until this thread closes another log.
extern "C" const char* simulator_close_log(size_t start) {
  thread_local std::string lines;
  const std::lock_guard lock(log.mutex);
  --log.readers;
  lines = log.lines.substr(start);
  return lines.c_str();
}

// Stoker looks this up, and if it is there hands over its kernels as work for host threads.
extern "C" void stoker_simulated_enqueue(void* handle, const char* name, bool is_kernel,
                                         const Work& work) {
  const auto stream = static_cast<cudaStream_t>(handle);
  note(is_kernel ? "launch" : "copy", stream, name);
  try {
    enqueue(stream, work);
  } catch (const Refusal& refusal) {
    throw std::runtime_error("CUDA: " + refusal.reason);
  }
}

}  // namespace simulator
