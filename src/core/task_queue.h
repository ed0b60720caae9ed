// Runs tasks on background threads, which start as they are needed and sleep when idle.
#pragma once

#include <functional>
#include <future>
#include <memory>

namespace stoker {

// Any thread may submit. A forked child may destroy it, but has none of its threads.
class TaskQueue {
 public:
  explicit TaskQueue(int most_threads);
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  // Drops the tasks that have not started, and waits for the others.
  ~TaskQueue();

  // Tasks start in order. The future rethrows what its task threw. Not for an `inherited` queue.
  std::future<void> submit(std::function<void()> task);

  // Whether it was made before a fork, of which this process is the child.
  bool inherited() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
  size_t most_threads_;
  int process_;
};

}  // namespace stoker
