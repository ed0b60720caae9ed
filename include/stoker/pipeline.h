// Makes whole batches on background threads, one batch per thread, and delivers them in order.
#pragma once

#include <chrono>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "stoker/sampler.h"
#include "stoker/table.h"

namespace stoker {

// An attribute to gather for each sampled node, or each sampled edge, of one set.
struct Column {
  TableView table;
  Encoding encoding = Encoding::kBytes;  // Of the gathered rows.
  bool per_edge = false;
  size_t set = 0;
};

struct Batch {
  Sample sample;
  std::vector<Buffer> columns;
  double gather_seconds = 0;
};

// Completes a sample on the calling thread, for a caller that wants one batch and no pipeline.
// Throws what `gather` throws, and `InputError` for a column of a set that the sample lacks.
Batch gather_columns(Sample sample, std::span<const Column> columns, BufferPool& pool,
                     const std::stop_token& stop = {});

// Its memory is bounded by the requests that are submitted and not yet taken, so the caller sets
// the depth of the queue; threads sleep while there is nothing to make. Call it from one thread.
// After a fork, the child may destroy it and make new ones, but not use it.
class Pipeline {
 public:
  // The graph and the tables must outlive it.
  Pipeline(SamplingPlan plan, std::vector<Column> columns, int threads,
           std::shared_ptr<BufferPool> pool = BufferPool::create());
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  // Drops the requests that have not started, and waits for the others.
  ~Pipeline();

  // Copies the request.
  void submit(const Request& request);

  // `submit` in two steps, so that rows on disk are read once for many batches. A foreseen request
  // is only sampled. `proceed` has the oldest such made, and lets its reads serve a `window` of
  // batches from it on. A window that stays the same costs least, up to `kWidestWindow`. Rows from
  // disk wait as they are stored until their batch is among the next `depth` to be taken.
  void foresee(const Request& request);
  void proceed(int window, int depth = std::numeric_limits<int>::max());
  static constexpr int kWidestWindow = 64;

  // The memory to allow for each batch of a window, going by the largest so far. It is 0 until one
  // has needed the disk.
  int64_t waiting_bytes() const;

  // The batch of the oldest request, or nothing if it is not ready in time. Rethrows whatever was
  // thrown in making it. A request must be outstanding, and not just foreseen.
  std::optional<Batch> take(std::chrono::milliseconds patience = std::chrono::hours(24));

  // Batches that are finished and not yet taken.
  int ready() const;

 private:
  class State;
  State& state() const;

  std::unique_ptr<State> state_;
  int process_;
};

}  // namespace stoker
