#include "table/row_window.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/paging.h"
#include "kernels/common/rows.h"
#include "kernels/cpu/copy_rows.h"
#include "table/file_rows.h"

namespace stoker {
namespace {

// Many for each batch of the widest window, so that their turns come evenly.
constexpr int64_t kMostStripes = 1024;
// No read spans two stripes that are due at different times.
constexpr int64_t kShortestStripe = 256 << 10;
// A reader takes stripes with about this many rows at a time, which it sorts within the cache.
constexpr int64_t kRowsPerTask = 1 << 15;
constexpr int64_t kSmallChunk = 64 << 10;

// A miss's `place` among several batches: the batch, and the number of its row.
constexpr int kBatchShift = 48;
constexpr int64_t kRowMask = (int64_t{1} << kBatchShift) - 1;

int stripe_shift(const TableView& table) {
  const int64_t rows =
      std::max(ceil_div(table.num_rows, kMostStripes), ceil_div(kShortestStripe, table.stride));
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(rows - 1)));
}

}  // namespace

int64_t WantedRows::waiting_bytes() const {
  return std::ssize(rows_) * (int64_t{sizeof(Row)} + row_bytes_ / 2);
}

void WantedRows::gather(const TableView& table, std::span<const int64_t> ids,
                        Destination out) const {
  std::vector<const std::byte*> rows(ids.size());
  std::ranges::transform(ids, rows.begin(), [table](int64_t id) { return locate(table, id); });
  for (const Row& row : rows_) rows[row.place] = row.bytes;
  copy_rows(table, rows, out, std::ssize(ids) * row_bytes(out.encoding, table.width) > kCacheBytes);
}

std::span<WantedRows::Row> WantedRows::in_stripe(int64_t stripe) {
  if (empty()) return {};
  return {rows_.data() + starts_[stripe], rows_.data() + starts_[stripe + 1]};
}

RowWindow::RowWindow(const TableView& table, TaskQueue& readers)
    : table_(table),
      readers_(readers),
      stripe_shift_(stripe_shift(table)),
      read_until_((table.num_rows >> stripe_shift_) + 1) {}

WantedRows RowWindow::want(std::span<const int64_t> ids) const {
  const std::vector<Miss> misses = find_misses(table_, ids);
  WantedRows wanted;
  wanted.row_bytes_ = table_.bytes_per_row();
  wanted.rows_.resize(misses.size());
  std::vector<int64_t>& starts = wanted.starts_;
  starts.resize(read_until_.size() + 1);
  for (const Miss& miss : misses) ++starts[miss.position >> stripe_shift_];
  std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
  for (const auto [position, place] : misses) {
    wanted.rows_[--starts[position >> stripe_shift_]] = {{position}, place};
  }
  return wanted;
}

void RowWindow::advance(std::span<WantedRows* const> batches, int window,
                        const std::stop_token& stop) {
  if (chunk_bytes_ == 0 && !batches[0]->empty()) {
    // Each batch leaves a chunk part empty.
    const bool large = batches[0]->waiting_bytes() >= 16 * kHugePage;
    chunk_bytes_ = std::max(large ? kHugePage : kSmallChunk, table_.bytes_per_row());
  }
  const std::vector<Due> due = take_due(batches, window);
  std::vector<std::future<void>> tasks;
  const auto outwait = [&] {
    for (const auto& task : tasks) task.wait();
  };
  try {
    for (auto first = due.begin(), last = first; first != due.end(); first = last) {
      for (int64_t rows = 0; last != due.end() && rows < kRowsPerTask; ++last) rows += last->rows;
      tasks.push_back(readers_.submit([=, this, &stop] { read({first, last}, batches, stop); }));
    }
  } catch (...) {
    outwait();
    throw;
  }
  outwait();
  for (auto& task : tasks) task.get();
  ++batch_;
}

std::vector<RowWindow::Due> RowWindow::take_due(std::span<WantedRows* const> batches, int window) {
  // Even turns leave half of the later batches' rows waiting. Rows that crowd into a few stripes
  // must not take more.
  int64_t largest = 0;
  int64_t room = 0;
  for (const WantedRows* batch : batches.subspan(1)) {
    largest = std::max(largest, std::ssize(batch->rows_));
    room -= batch->served_;
  }
  room += largest * (window + 1) / 2;

  std::vector<Due> due;
  for (int64_t stripe = 0; stripe < std::ssize(read_until_); ++stripe) {
    if (read_until_[stripe] > batch_ || batches[0]->in_stripe(stripe).empty()) continue;
    // A stripe's turn comes with the batches whose number is its own, modulo the window.
    const int64_t until_turn = window - (batch_ + window - stripe % window) % window;
    Due& next = due.emplace_back(Due{stripe, 0, 0});
    for (; next.batches < std::min(until_turn, std::ssize(batches)); ++next.batches) {
      WantedRows& batch = *batches[next.batches];
      const int64_t rows = std::ssize(batch.in_stripe(stripe));
      if (next.batches > 0 && rows > room) break;
      if (next.batches > 0) room -= rows;
      batch.served_ += rows;
      next.rows += rows;
    }
    read_until_[stripe] = batch_ + next.batches;
  }
  return due;
}

void RowWindow::read(std::span<const Due> stripes, std::span<WantedRows* const> batches,
                     const std::stop_token& stop) {
  if (stop.stop_requested()) return;
  std::vector<Miss> misses;
  for (const Due& due : stripes) {
    for (int64_t b = 0; b < due.batches; ++b) {
      for (const WantedRows::Row& row : batches[b]->in_stripe(due.stripe)) {
        misses.push_back({row.position, b << kBatchShift | (&row - batches[b]->rows_.data())});
      }
    }
  }
  sort_by_position(misses);

  std::vector<FileRange> ranges;
  std::vector<std::byte*> homes;
  std::unique_lock lock(room_mutex_);
  for (auto first = misses.begin(), last = first; first != misses.end(); first = last) {
    while (last != misses.end() && last->position == first->position) ++last;
    ranges.push_back(range_of(table_, first->position));
    homes.push_back(room_in(*batches[(last - 1)->place >> kBatchShift]));
    for (const Miss& miss : std::span(first, last)) {
      batches[miss.place >> kBatchShift]->rows_[miss.place & kRowMask].bytes = homes.back();
    }
  }
  lock.unlock();
  const auto keep = [&](size_t i, const std::byte* row) {
    std::memcpy(homes[i], row, ranges[i].size);
  };
  std::ignore = read_ranges(table_.file, ranges, keep, stop);
}

std::byte* RowWindow::room_in(WantedRows& batch) {
  const int64_t bytes = table_.bytes_per_row();
  if (std::ssize(batch.unused_) < bytes) {
    std::unique_lock lock(idle_mutex_);
    if (idle_chunks_.empty()) {
      idle_chunks_.reserve(chunks_.size() + 1);  // So that giving one back cannot fail.
      idle_chunks_.push_back(chunks_.emplace_back(chunk_bytes_).data());
    }
    batch.unused_ = {idle_chunks_.back(), static_cast<size_t>(chunk_bytes_)};
    idle_chunks_.pop_back();
    lock.unlock();
    batch.chunks_.emplace_back(batch.unused_.data(), [this](std::byte* chunk) {
      const std::lock_guard giving_back(idle_mutex_);
      idle_chunks_.push_back(chunk);
    });
  }
  return std::exchange(batch.unused_, batch.unused_.subspan(bytes)).data();
}

}  // namespace stoker
