#include "core/task_queue.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <stdexcept>
#include <thread>

namespace stoker {
namespace {

TEST(TaskQueueThreads, TasksRunSideBySideAndAnErrorReachesOnlyItsOwnFuture) {
  std::latch both(2);
  TaskQueue queue(2);
  std::future<void> failed = queue.submit([&] {
    both.arrive_and_wait();
    throw std::range_error("planted");
  });
  std::future<void> fine = queue.submit([&] { both.arrive_and_wait(); });
  EXPECT_THROW(failed.get(), std::range_error);
  EXPECT_NO_THROW(fine.get());
}

TEST(TaskQueueThreads, ItsEndWaitsForWhatHasStartedAndDropsTheRest) {
  constexpr int kTasks = 1000;
  std::atomic<int> started = 0;
  std::atomic<int> finished = 0;
  {
    TaskQueue queue(1);
    for (int task = 0; task < kTasks; ++task) {
      queue.submit([&] {
        ++started;
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        ++finished;
      });
    }
    while (started == 0) std::this_thread::yield();
  }
  EXPECT_EQ(finished, started);
  EXPECT_LT(finished, kTasks);
}

}  // namespace
}  // namespace stoker
