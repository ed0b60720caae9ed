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
#include "core/task_queue.h"
#include "loader/plan.h"
#include "stoker/error.h"
#include "table/file_rows.h"
#include "table/row_window.h"

namespace stoker {
namespace {

// One thread at a time works on a job, and hands it on under the lock.
struct Job {
  std::vector<std::vector<int64_t>> arrays;  // What the request's spans point to.
  Request request;
  Batch batch;
  std::vector<WantedRows> rows;  // By column.
  std::exception_ptr error;
  int window = 1;
  int64_t reach = 0;  // Its reads may serve the jobs before this one.
  bool sampled = false;
  bool done = false;

  Job(Request borrowed, size_t columns) : request(std::move(borrowed)), rows(columns) {
    for (auto* spans : {&request.seeds, &request.excluded}) {
      for (auto& span : *spans) span = arrays.emplace_back(span.begin(), span.end());
    }
    request.times = arrays.emplace_back(request.times.begin(), request.times.end());
  }

  int64_t waiting_bytes() const {
    int64_t from_disk = 0;
    for (const WantedRows& wanted : rows) from_disk += wanted.waiting_bytes();
    if (from_disk == 0) return 0;
    int64_t bytes = 0;
    for (const auto& [ids, groups] : batch.sample.nodes) bytes += ids.size() + groups.size();
    for (const auto& [index, ids, offsets] : batch.sample.edges) {
      bytes += index.size() + ids.size() + offsets.size();
    }
    return from_disk + bytes + bytes / 2;  // A pool's blocks are larger than what they hold.
  }
};

void check_columns(std::span<const Column> columns, size_t node_sets, size_t edge_sets) {
  for (const Column& column : columns) {
    if (column.set >= (column.per_edge ? edge_sets : node_sets)) {
      throw InputError(concat("a column belongs to set ", column.set, ", which the plan lacks"));
    }
  }
}

std::span<const int64_t> ids_of(const Sample& sample, const Column& column) {
  const Buffer& ids = column.per_edge ? sample.edges[column.set].ids : sample.nodes[column.set].ids;
  return ids.as<const int64_t>();
}

// `read` is empty, or has for each column the rows that have come from disk already.
void complete(Batch& batch, std::span<const Column> columns, std::span<const WantedRows> read,
              BufferPool& pool, const std::stop_token& stop) {
  Stopwatch stopwatch;
  for (size_t c = 0; c < columns.size(); ++c) {
    const auto& [table, encoding, per_edge, set] = columns[c];
    const auto ids = ids_of(batch.sample, columns[c]);
    const Buffer& rows = batch.columns.emplace_back(
        pool.acquire(std::ssize(ids) * row_bytes(encoding, table.width)));
    if (read.empty() || read[c].empty()) {
      gather(table, ids, {rows.data(), encoding}, 1, stop);
    } else {
      read[c].gather(table, ids, {rows.data(), encoding});
    }
  }
  batch.gather_seconds += stopwatch.lap();
}

}  // namespace

Batch gather_columns(Sample sample, std::span<const Column> columns, BufferPool& pool,
                     const std::stop_token& stop) {
  check_columns(columns, sample.nodes.size(), sample.edges.size());
  Batch batch{std::move(sample)};
  complete(batch, columns, {}, pool, stop);
  return batch;
}

// A job is sampled, has its rows on disk read, and is gathered. The workers do the first and the
// last, and the reader, which mostly sleeps, takes the jobs in order between them. With nothing on
// disk there is no reader, and a worker sees its job through.
class Pipeline::State {
 public:
  State(SamplingPlan plan, std::vector<Column> columns, int threads,
        std::shared_ptr<BufferPool> pool)
      : plan_(std::move(plan)),
        columns_(std::move(columns)),
        most_threads_(std::max(threads, 1)),
        pool_(std::move(pool)),
        readers_(std::clamp(threads, 2, kMostReaders)) {
    check_plan(plan_);
    check_columns(columns_, plan_.num_nodes.size(), plan_.edge_sets.size());
    for (const Column& column : columns_) {
      const bool on_disk = column.table.file >= 0 && column.table.width > 0;
      windows_.push_back(on_disk ? std::make_unique<RowWindow>(column.table, readers_) : nullptr);
      on_disk_ |= on_disk;
    }
    if (on_disk_) reader_ = std::jthread([this] { read(); });
  }

  ~State() {
    {
      const std::lock_guard lock(mutex_);
      stop_.request_stop();
    }
    workable_.notify_all();
    readable_.notify_all();
  }

  void foresee(const Request& request) {
    auto job = std::make_unique<Job>(request, columns_.size());
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    if (threads_.size() < std::min(most_threads_, jobs_.size())) {
      threads_.emplace_back([this] { work(); });
    }
    // Between passes, the pool holds the queue's batches and the few that the consumer had.
    deepest_ = std::max(deepest_, std::ssize(jobs_));
    const size_t arrays = 2 * plan_.num_nodes.size() + 3 * plan_.edge_sets.size() + columns_.size();
    pool_->keep((deepest_ + 4) * static_cast<int64_t>(arrays));
    workable_.notify_one();
  }

  void proceed(int window, int depth) {
    const std::lock_guard lock(mutex_);
    STOKER_ASSERT(proceeded_ < end() && window >= 1 && window <= kWidestWindow && depth >= 1);
    depth_ = depth;
    Job& job = at(proceeded_);
    job.window = window;
    job.reach = std::min(proceeded_ + window, end());
    ++proceeded_;
    if (can_gather()) workable_.notify_all();
    readable_.notify_one();
  }

  std::optional<Batch> take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    STOKER_ASSERT(taken_ < proceeded_);
    if (!finished_.wait_for(lock, patience, [&] { return jobs_.front()->done; })) return {};
    const std::unique_ptr<Job> job = std::move(jobs_.front());
    jobs_.pop_front();
    ++taken_;
    if (can_gather()) workable_.notify_one();
    lock.unlock();
    if (job->error) std::rethrow_exception(job->error);
    return std::move(job->batch);
  }

  int ready() const {
    const std::lock_guard lock(mutex_);
    return static_cast<int>(std::ranges::count(jobs_, true, &Job::done));
  }

  int64_t waiting_bytes() const {
    const std::lock_guard lock(mutex_);
    return waiting_bytes_;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  Job& at(int64_t number) { return *jobs_[number - taken_]; }
  int64_t end() const { return taken_ + std::ssize(jobs_); }

  // Does `step` without the lock, unless the job has failed.
  template <class Step>
  static void attempt(Job& job, Lock& lock, const Step& step) {
    if (job.error) return;
    lock.unlock();
    try {
      step();
    } catch (...) {
      job.error = std::current_exception();
    }
    lock.lock();
  }

  void work() {
    pthread_setname_np(pthread_self(), "stoker-loader");
    std::optional<Sampler> sampler;
    Lock lock(mutex_);
    while (true) {
      workable_.wait(lock,
                     [&] { return stop_.stop_requested() || can_gather() || sampling_ < end(); });
      if (stop_.stop_requested()) return;
      if (can_gather()) {
        finish(at(gathering_++), lock);
        continue;
      }
      Job& job = at(sampling_++);
      attempt(job, lock, [&] {
        if (!sampler) sampler.emplace(plan_, pool_);
        job.request.stop = stop_.get_token();
        job.batch.sample = sampler->sample(job.request);
        for (size_t c = 0; c < columns_.size(); ++c) {
          if (windows_[c]) job.rows[c] = windows_[c]->want(ids_of(job.batch.sample, columns_[c]));
        }
      });
      if (on_disk_) {
        job.sampled = true;
        waiting_bytes_ = std::max(waiting_bytes_, job.waiting_bytes());
        readable_.notify_one();
      } else {
        finish(job, lock);
      }
    }
  }

  void read() {
    pthread_setname_np(pthread_self(), "stoker-disk");
    std::exception_ptr failure;  // A failed read may have been for any job after it.
    Lock lock(mutex_);
    while (true) {
      readable_.wait(lock, [&] { return stop_.stop_requested() || can_read(); });
      if (stop_.stop_requested()) return;
      Job& job = at(read_);
      std::vector<std::vector<WantedRows*>> wanted(columns_.size());
      for (int64_t number = read_; number < job.reach; ++number) {
        for (size_t c = 0; c < columns_.size(); ++c) wanted[c].push_back(&at(number).rows[c]);
      }
      lock.unlock();
      Stopwatch stopwatch;
      try {
        for (size_t c = 0; c < columns_.size() && !failure; ++c) {
          if (windows_[c]) windows_[c]->advance(wanted[c], job.window, stop_.get_token());
        }
      } catch (...) {
        failure = std::current_exception();
      }
      job.batch.gather_seconds = stopwatch.lap();
      if (!job.error) job.error = failure;
      lock.lock();
      ++read_;
      workable_.notify_one();
    }
  }

  bool can_gather() const { return gathering_ < std::min(read_, taken_ + depth_); }

  bool can_read() {
    if (read_ == proceeded_) return false;
    const auto first = jobs_.begin() + (read_ - taken_);
    return std::ranges::all_of(first, first + (at(read_).reach - read_), &Job::sampled);
  }

  void finish(Job& job, Lock& lock) {
    attempt(job, lock, [&] { complete(job.batch, columns_, job.rows, *pool_, stop_.get_token()); });
    job.done = true;
    // A job also holds rows for those before it.
    for (size_t i = 0; i < jobs_.size() && jobs_[i]->done; ++i) jobs_[i]->rows.clear();
    finished_.notify_one();
  }

  const SamplingPlan plan_;
  const std::vector<Column> columns_;
  const size_t most_threads_;
  const std::shared_ptr<BufferPool> pool_;
  TaskQueue readers_;
  std::vector<std::unique_ptr<RowWindow>> windows_;  // By column; null for one in memory.
  bool on_disk_ = false;

  mutable std::mutex mutex_;
  std::condition_variable workable_;
  std::condition_variable readable_;
  std::condition_variable finished_;
  std::stop_source stop_;
  std::deque<std::unique_ptr<Job>> jobs_;  // Oldest first, from number `taken_` on.
  // How many jobs have come this far.
  int64_t sampling_ = 0;
  int64_t proceeded_ = 0;
  int64_t read_ = 0;
  int64_t gathering_ = 0;
  int64_t taken_ = 0;
  int depth_ = 1;
  int64_t deepest_ = 0;
  int64_t waiting_bytes_ = 0;
  // Last, so that they are joined first.
  std::vector<std::jthread> threads_;
  std::jthread reader_;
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
  foresee(request);
  proceed(1);
}

void Pipeline::foresee(const Request& request) {
  state().foresee(request);
}

void Pipeline::proceed(int window, int depth) {
  state().proceed(window, depth);
}

int64_t Pipeline::waiting_bytes() const {
  return state().waiting_bytes();
}

std::optional<Batch> Pipeline::take(std::chrono::milliseconds patience) {
  return state().take(patience);
}

int Pipeline::ready() const {
  return state().ready();
}

}  // namespace stoker
