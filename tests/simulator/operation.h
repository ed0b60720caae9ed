// Gives torch's kernels their values, and keeps the log that tests count from.
//
// No device code runs. A torch operator that launches a kernel of its own is computed as a whole by
// its CPU twin, in place of all that it enqueued. One that only copies, or only calls other
// operators, keeps the work of those.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "streams.h"

namespace simulator {

// Open on a thread for as long as a torch operator runs there.
class Operation {
 public:
  // `describe` gives the name and arguments, and is called only while a log is kept.
  explicit Operation(std::function<std::string()> describe);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  bool needs_values() const { return launched_on_.has_value(); }
  // Closes it, and passes on `values` if it needs them or else the work that it holds.
  void close(Work values = nullptr);

 private:
  friend void launch(cudaStream_t stream);
  friend void submit(cudaStream_t stream, Work work);
  friend void release_held_work();
  friend void note(const char* kind, cudaStream_t stream, const std::string& name);

  std::function<std::string()> describe_;
  Operation* outer_;
  std::optional<cudaStream_t> launched_on_;
  std::vector<std::pair<cudaStream_t, Work>> held_;
};

// A kernel of the innermost operation.
void launch(cudaStream_t stream);
// Enqueues work, or lets the innermost operation hold it.
void submit(cudaStream_t stream, Work work);
// Enqueues what this thread's operations hold, so that an event or a wait comes after it.
void release_held_work();

// Adds a "launch", "copy" or "wait" to the log, under the outermost operation's name if one is
// open.
void note(const char* kind, cudaStream_t stream, const std::string& name);
inline const auto kEveryStream = reinterpret_cast<cudaStream_t>(-1);

}  // namespace simulator
