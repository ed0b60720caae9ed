#include "stoker/pipeline.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "core/stopwatch.h"
#include "loader/plan.h"
#include "stoker/error.h"

namespace stoker {
namespace {

// Only its thread touches a job between starting it and setting `done`.
struct Job {
  std::vector<std::vector<int64_t>> arrays;  // What the request's spans point to.
  Request request;
  Batch batch;
  std::exception_ptr error;
  bool done = false;

  explicit Job(Request borrowed) : request(std::move(borrowed)) {
    for (auto* spans : {&request.seeds, &request.excluded}) {
      for (auto& span : *spans) span = arrays.emplace_back(span.begin(), span.end());
    }
    request.times = arrays.emplace_back(request.times.begin(), request.times.end());
  }
};

void check_columns(std::span<const Column> columns, size_t node_sets, size_t edge_sets) {
  for (const Column& column : columns) {
    if (column.set >= (column.per_edge ? edge_sets : node_sets)) {
      throw InputError(concat("a column belongs to set ", column.set, ", which the plan lacks"));
    }
  }
}

}  // namespace

Batch gather_columns(Sample sample, std::span<const Column> columns, BufferPool& pool,
                     const std::stop_token& stop) {
  check_columns(columns, sample.nodes.size(), sample.edges.size());
  Stopwatch stopwatch;
  Batch batch{std::move(sample)};
  for (const Column& column : columns) {
    const Buffer& buffer =
        column.per_edge ? batch.sample.edges[column.set].ids : batch.sample.nodes[column.set].ids;
    const auto ids = buffer.as<const int64_t>();
    const Buffer& rows = batch.columns.emplace_back(
        pool.acquire(std::ssize(ids) * row_bytes(column.encoding, column.table.width)));
    gather(column.table, ids, {rows.data(), column.encoding}, 1, stop);
  }
  batch.gather_seconds = stopwatch.lap();
  return batch;
}

class Pipeline::State {
 public:
  State(SamplingPlan plan, std::vector<Column> columns, int threads,
        std::shared_ptr<BufferPool> pool)
      : plan_(std::move(plan)),
        columns_(std::move(columns)),
        most_threads_(std::max(threads, 1)),
        pool_(std::move(pool)) {
    check_plan(plan_);
    check_columns(columns_, plan_.num_nodes.size(), plan_.edge_sets.size());
  }

  ~State() {
    {
      const std::lock_guard lock(mutex_);
      stop_.request_stop();
    }
    submitted_.notify_all();
    threads_.clear();
  }

  void submit(const Request& request) {
    auto job = std::make_unique<Job>(request);
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    if (threads_.size() < std::min(most_threads_, jobs_.size())) {
      threads_.emplace_back([this] { work(); });
    }
    // Between passes, the pool holds the queue's batches and the few that the consumer had.
    deepest_ = std::max(deepest_, std::ssize(jobs_));
    const size_t arrays = 2 * plan_.num_nodes.size() + 3 * plan_.edge_sets.size() + columns_.size();
    pool_->keep((deepest_ + 4) * static_cast<int64_t>(arrays));
    submitted_.notify_one();
  }

  std::optional<Batch> take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    STOKER_ASSERT(!jobs_.empty());
    if (!finished_.wait_for(lock, patience, [&] { return jobs_.front()->done; })) return {};
    const std::unique_ptr<Job> job = std::move(jobs_.front());
    jobs_.pop_front();
    --started_;
    lock.unlock();
    if (job->error) std::rethrow_exception(job->error);
    return std::move(job->batch);
  }

  int ready() const {
    const std::lock_guard lock(mutex_);
    return static_cast<int>(std::ranges::count(jobs_, true, &Job::done));
  }

 private:
  void work() {
    pthread_setname_np(pthread_self(), "stoker-loader");
    std::optional<Sampler> sampler;
    std::unique_lock lock(mutex_);
    while (true) {
      submitted_.wait(lock, [&] { return stop_.stop_requested() || started_ < jobs_.size(); });
      if (stop_.stop_requested()) return;
      Job& job = *jobs_[started_++];
      lock.unlock();
      try {
        if (!sampler) sampler.emplace(plan_, pool_);
        job.batch =
            gather_columns(sampler->sample(job.request), columns_, *pool_, stop_.get_token());
      } catch (...) {
        job.error = std::current_exception();
      }
      lock.lock();
      job.done = true;
      finished_.notify_one();
    }
  }

  const SamplingPlan plan_;
  const std::vector<Column> columns_;
  const size_t most_threads_;
  const std::shared_ptr<BufferPool> pool_;

  mutable std::mutex mutex_;
  std::condition_variable submitted_;
  std::condition_variable finished_;
  std::stop_source stop_;
  std::deque<std::unique_ptr<Job>> jobs_;  // Oldest first; threads have taken the first `started_`.
  size_t started_ = 0;
  int64_t deepest_ = 0;
  std::vector<std::jthread> threads_;
};

Pipeline::Pipeline(SamplingPlan plan, std::vector<Column> columns, int threads,
                   std::shared_ptr<BufferPool> pool)
    : state_(
          std::make_unique<State>(std::move(plan), std::move(columns), threads, std::move(pool))),
      process_(getpid()) {}

Pipeline::~Pipeline() {
  // A forked child has neither the threads to join nor a lock that it can trust.
  if (getpid() != process_) [[maybe_unused]]
    const State* const abandoned = state_.release();
}

Pipeline::State& Pipeline::state() const {
  if (getpid() != process_) {
    throw std::runtime_error("this iterator was made before a fork; call iter(loader) again");
  }
  return *state_;
}

void Pipeline::submit(const Request& request) {
  state().submit(request);
}

std::optional<Batch> Pipeline::take(std::chrono::milliseconds patience) {
  return state().take(patience);
}

int Pipeline::ready() const {
  return state().ready();
}

}  // namespace stoker
