// Reads a table's rows from disk for a sliding window of batches.
//
// The file is cut into stripes. When a batch needs a stripe, the stripe is read for the batches
// after it too: each row once and in the file's order, so that a wide window scans it. The stripes
// fall due in turn. With a window of W, each batch thus costs a Wth of one pass over the file, the
// disk works evenly, and the rows that wait are those of W / 2 batches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <vector>

#include "core/task_queue.h"
#include "stoker/buffer.h"
#include "stoker/table.h"

namespace stoker {

// The rows that one batch needs from disk. It holds, as they are stored, those that no later batch
// of the same read needs, so it must last until all earlier batches have been gathered.
class WantedRows {
 public:
  bool empty() const { return rows_.empty(); }

  // Its memory, on average over its way through a window.
  int64_t waiting_bytes() const;

  // As `stoker::gather` does, for the ids that it was made from, once the window has passed it.
  void gather(const TableView& table, std::span<const int64_t> ids, Destination out) const;

 private:
  friend class RowWindow;

  struct Row {
    union {
      int64_t position;        // In the file, until it is read.
      const std::byte* bytes;  // Afterwards.
    };
    int64_t place;  // Among the ids.
  };

  std::span<Row> in_stripe(int64_t stripe);

  std::vector<Row> rows_;        // By stripe.
  std::vector<int64_t> starts_;  // Of each stripe's.
  int64_t row_bytes_ = 0;
  int64_t served_ = 0;  // How many have been read.
  std::vector<std::shared_ptr<std::byte>> chunks_;
  std::span<std::byte> unused_;  // Of the last chunk.
};

// It must outlive every `WantedRows` that it has read for.
class RowWindow {
 public:
  RowWindow(const TableView& table, TaskQueue& readers);

  // Any thread may call it at any time. Throws what `find_misses` throws.
  WantedRows want(std::span<const int64_t> ids) const;

  // Reads all that `batches[0]` still lacks, and some of what the others do; the next call starts
  // with the next batch. There are `window` batches, or fewer at the end. Throws what `read_ranges`
  // throws. After that or a stop, no batch can be gathered.
  void advance(std::span<WantedRows* const> batches, int window, const std::stop_token& stop);

 private:
  struct Due {
    int64_t stripe;
    int64_t batches;  // How many it is read for.
    int64_t rows;
  };

  std::vector<Due> take_due(std::span<WantedRows* const> batches, int window);
  void read(std::span<const Due> stripes, std::span<WantedRows* const> batches,
            const std::stop_token& stop);
  std::byte* room_in(WantedRows& batch);

  const TableView table_;
  TaskQueue& readers_;
  const int stripe_shift_;  // A stripe has 2^shift rows.

  int64_t batch_ = 0;                // The number of the next `batches[0]`.
  std::vector<int64_t> read_until_;  // By stripe: the first batch that it has not been read for.

  std::mutex room_mutex_;  // Readers take room in the same batches.
  int64_t chunk_bytes_ = 0;
  std::vector<Buffer> chunks_;
  std::mutex idle_mutex_;
  std::vector<std::byte*> idle_chunks_;
};

}  // namespace stoker
