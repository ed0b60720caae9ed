// Two ways to have memory arrive before it is read. Each ends in an empty `asm`, because GCC drops
// calls to a function that does nothing but prefetch.
#pragma once

#include <algorithm>
#include <array>

#include "core/prefetch.h"
#include "kernels/common/layer_views.h"

namespace stoker::layers {

inline constexpr int64_t kCacheLine = 64;

// For loops that wait on memory: asks for each neighbour's row some edges before its turn.
template <class T>
class RowPrefetcher {
 public:
  RowPrefetcher(const Rows& x, RowIds ids, const int64_t* sources, int64_t num_edges)
      : x_(x),
        ids_(ids),
        sources_(sources),
        num_edges_(num_edges),
        bytes_(std::clamp<int64_t>(x.heads * x.width * sizeof(T), 1, kMostOfRow)),
        distance_(std::min(kMostEdges, kBytesAhead / bytes_)) {}

  void ahead_of(int64_t edge) const {
    if (edge + distance_ < num_edges_) fetch(sources_[edge + distance_]);
  }

  // The same where each row comes several times running.
  void ahead_of_new(int64_t edge) const {
    const int64_t at = edge + kMostEdges / 2;
    if (at < num_edges_ && sources_[at] != sources_[at - 1]) fetch(sources_[at]);
  }

  void ahead_of_root(int64_t target) const { fetch(target + distance_); }

 private:
  void fetch(int64_t node) const {
    const int64_t source = ids_.of(node);
    if (!in_range(source, x_.count)) return;
    const auto* const row = static_cast<const char*>(x_.data) + x_.start(source, 0) * sizeof(T);
    for (int64_t at = 0; at < bytes_; at += kCacheLine) __builtin_prefetch(row + at);
    __builtin_prefetch(row + bytes_ - 1);
    asm volatile("");
  }

  static constexpr int64_t kMostOfRow = 1024;  // The hardware follows a longer row by itself.
  static constexpr int64_t kBytesAhead = 4096;
  static constexpr int64_t kMostEdges = 32;

  Rows x_;
  RowIds ids_;
  const int64_t* sources_;
  int64_t num_edges_;
  int64_t bytes_;
  int64_t distance_;
};

// For loops that wait on arithmetic: the lines of the next tile, to be fetched a few at a time
// while this one is multiplied, so that their latency costs nothing.
class Lookahead {
 public:
  void clear() { next_ = size_ = 0; }

  // What does not fit is left out.
  template <class T>
  void add(const T* data, int64_t count) {
    const auto begin = reinterpret_cast<int64_t>(data) / kCacheLine;
    const auto end = ceil_div(reinterpret_cast<int64_t>(data + count), kCacheLine);
    const int64_t lines = std::min(end - begin, std::ssize(lines_) - size_);
    for (int64_t i = 0; i < lines; ++i) lines_[size_ + i] = (begin + i) * kCacheLine;
    size_ += static_cast<int32_t>(lines);
  }

  void fetch() {
    if (next_ < size_) prefetch_to_l2(reinterpret_cast<const void*>(lines_[next_++]));
    asm volatile("");
  }

  // For an inner loop, which keeps it in registers. Each step may fetch a line.
  class Pace {
   public:
    void step() {
      if ((credit_ += rate_) < rate_ && next_ < end_) {
        prefetch_to_l2(reinterpret_cast<const void*>(*next_++));
      }
      asm volatile("");
    }

   private:
    friend class Lookahead;
    const int64_t* next_;
    const int64_t* end_;
    uint32_t rate_;  // Lines per step, out of 2^32. A line is due when the credit wraps around.
    uint32_t credit_;
  };

  // A burst of requests would fill the cache's queue and stall the arithmetic.
  void spread_over(int64_t steps) {
    rate_ = static_cast<uint32_t>(
        std::min<int64_t>((int64_t{size_ + size_ / 8} << 32) / (steps + 1), UINT32_MAX));
  }

  Pace pace() const {
    Pace pace;
    pace.next_ = lines_.data() + next_;
    pace.end_ = lines_.data() + size_;
    pace.rate_ = rate_;
    pace.credit_ = 1U << 31;
    return pace;
  }

  void resume_after(const Pace& pace) { next_ = static_cast<int32_t>(pace.next_ - lines_.data()); }

 private:
  std::array<int64_t, 4096> lines_;
  int32_t size_ = 0;
  int32_t next_ = 0;
  uint32_t rate_ = 0;
};

}  // namespace stoker::layers
