#include "core/task_queue.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "stoker/error.h"

namespace stoker {

struct TaskQueue::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::packaged_task<void()>> waiting;
  size_t idle = 0;
  bool stopping = false;
  std::vector<std::jthread> threads;  // Last, so that they are joined first.

  void work() {
    pthread_setname_np(pthread_self(), "stoker-tasks");
    std::unique_lock lock(mutex);
    while (true) {
      ++idle;
      changed.wait(lock, [&] { return stopping || !waiting.empty(); });
      --idle;
      if (stopping) return;
      std::packaged_task<void()> task = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }
};

TaskQueue::TaskQueue(int most_threads)
    : state_(std::make_unique<State>()),
      most_threads_(std::max(most_threads, 1)),
      process_(getpid()) {}

TaskQueue::~TaskQueue() {
  if (inherited()) {  // There are no threads to join, and the lock may be taken for good.
    [[maybe_unused]] const State* const abandoned = state_.release();
    return;
  }
  const std::lock_guard lock(state_->mutex);
  state_->stopping = true;
  state_->changed.notify_all();
}

std::future<void> TaskQueue::submit(std::function<void()> task) {
  STOKER_ASSERT(!inherited());
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  // The thread comes first: if it cannot be had, no task is left behind.
  if (state.idle <= state.waiting.size() && state.threads.size() < most_threads_) {
    state.threads.emplace_back([&state] { state.work(); });
  }
  std::future<void> done = state.waiting.emplace_back(std::move(task)).get_future();
  lock.unlock();
  state.changed.notify_one();
  return done;
}

bool TaskQueue::inherited() const {
  return getpid() != process_;
}

}  // namespace stoker
