#include <unistd.h>

#include <cerrno>
#include <deque>
#include <future>

#include "core/per_process.h"
#include "core/read_queue.h"
#include "core/task_queue.h"

namespace stoker {
namespace {

struct ReadingThreads {
  // They mostly sleep, so their number has nothing to do with that of the cores.
  TaskQueue tasks{64};
};

class ThreadQueue : public ReadQueue {
 public:
  void start(int file, int64_t offset, std::span<std::byte> to) override {
    Read& read = reads_.emplace_back();
    try {
      read.done = tasks_.submit([=, &result = read.result] {
        const ssize_t count = pread(file, to.data(), to.size(), offset);
        result = count < 0 ? -errno : count;
      });
    } catch (const std::system_error&) {  // No thread could be had.
      read.result = -EAGAIN;
    }
  }

  int64_t finish() override {
    if (reads_.front().done.valid()) reads_.front().done.wait();
    const int64_t result = reads_.front().result;
    reads_.pop_front();
    return result;
  }

 private:
  struct Read {
    std::future<void> done;
    int64_t result = 0;
  };

  TaskQueue& tasks_ = per_process<ReadingThreads>().tasks;
  std::deque<Read> reads_;
};

}  // namespace

std::unique_ptr<ReadQueue> make_thread_queue() {
  return std::make_unique<ThreadQueue>();
}

}  // namespace stoker
