#include "graph/edge_sorter.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <limits>
#include <system_error>
#include <utility>
#include <vector>

#include "graph/edge_batch.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr uint64_t kNoEdge = std::numeric_limits<uint64_t>::max();
constexpr int64_t kLongestRun = int64_t{1} << 21;
constexpr int64_t kLongestRead = int64_t{1} << 15;  // Edges of one run held while merging.

// A sorted run in the scratch file: all its keys, then all its values.
struct Run {
  int64_t position;
  int64_t size;
};

// Repeats `pread` or `pwrite` until all of `items` has moved.
template <class Call, class T>
void transfer(Call call, int file, std::span<T> items, int64_t position) {
  for (std::span left = std::as_writable_bytes(items); !left.empty();) {
    const ssize_t moved = call(file, left.data(), left.size(), position);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) throw std::system_error(moved < 0 ? errno : EIO, std::generic_category());
    left = left.subspan(moved);
    position += moved;
  }
}

}  // namespace

// Collects edges, and writes them to the scratch file a sorted run at a time.
class EdgeSorter::Runs {
 public:
  explicit Runs(const Options& options)
      : options_(options),
        batch_(std::clamp<int64_t>(
                   options.memory_bytes / EdgeBatch::bytes_per_edge(options.values_per_edge), 1,
                   kLongestRun),
               options.values_per_edge) {}

  void push(uint64_t key, const float* values) {
    batch_.push(key, values);
    if (batch_.full()) spill();
  }

  std::vector<Run> finish() {
    if (!batch_.keys().empty()) spill();
    return std::move(written_);
  }

 private:
  void spill() {
    batch_.sort(options_.distinct);
    written_.push_back({end_, std::ssize(batch_.keys())});
    append(batch_.keys());
    append(batch_.values());
    batch_.clear();
  }

  template <class T>
  void append(std::span<T> items) {
    transfer(pwrite, options_.scratch_file, items, end_);
    end_ += items.size_bytes();
  }

  const Options& options_;
  EdgeBatch batch_;
  int64_t end_ = 0;
  std::vector<Run> written_;
};

// Holds the next part of every run. The edges that no unread edge can precede form a window, small
// enough to be sorted in cache, which is several times faster than a heap.
class EdgeSorter::Merge {
 public:
  Merge(const Options& options, const std::vector<Run>& runs)
      : options_(options),
        read_size_(read_size(options, std::ssize(runs))),
        cursors_(runs.begin(), runs.end()),
        window_(read_size_ * std::ssize(runs), options.values_per_edge) {
    fill_window();
  }

  // The least edge left, or kNoEdge.
  uint64_t key() const { return next_ < window_.keys().size() ? window_.keys()[next_] : kNoEdge; }

  const float* values() const { return window_.values().data() + next_ * options_.values_per_edge; }

  void pop() {
    if (++next_ == window_.keys().size()) fill_window();
  }

 private:
  struct Cursor {
    explicit Cursor(Run whole) : run(whole) {}

    Run run;
    int64_t taken = 0;
    std::vector<uint64_t> keys;
    std::vector<float> values;
    size_t next = 0;
  };

  static int64_t read_size(const Options& options, int64_t runs) {
    const int64_t bytes = 2 * EdgeBatch::bytes_per_edge(options.values_per_edge) * (runs + 1);
    return std::clamp<int64_t>(options.memory_bytes / bytes, 1, kLongestRead);
  }

  // The part of a key that orders edges.
  uint64_t rank(uint64_t key) const { return options_.distinct ? key : target_of(key); }

  void fill_window() {
    for (Cursor& cursor : cursors_) {
      if (cursor.next == cursor.keys.size()) refill(cursor);
    }
    std::erase_if(cursors_, [](const Cursor& cursor) { return cursor.keys.empty(); });
    window_.clear();
    next_ = 0;
    const auto last_rank = [&](const Cursor& cursor) { return rank(cursor.keys.back()); };
    const auto shortest = std::ranges::min_element(cursors_, {}, last_rank);
    for (auto cursor = cursors_.begin(); cursor != cursors_.end(); ++cursor) {
      // The shortest run may have more of its last rank unread, which later runs must wait for.
      const uint64_t end = last_rank(*shortest) + (cursor <= shortest);
      size_t next = cursor->next;
      for (; next < cursor->keys.size() && rank(cursor->keys[next]) < end; ++next) {
        window_.push(cursor->keys[next], cursor->values.data() + next * options_.values_per_edge);
      }
      cursor->next = next;
    }
    window_.sort(options_.distinct);
  }

  void refill(Cursor& cursor) const {
    const auto [position, size] = cursor.run;
    const int64_t count = std::min(read_size_, size - cursor.taken);
    const int64_t width = options_.values_per_edge;
    cursor.keys.resize(count);
    cursor.values.resize(count * width);
    transfer(pread, options_.scratch_file, std::span(cursor.keys), position + cursor.taken * 8);
    transfer(pread, options_.scratch_file, std::span(cursor.values),
             position + size * 8 + cursor.taken * width * 4);
    cursor.taken += count;
    cursor.next = 0;
  }

  const Options& options_;
  const int64_t read_size_;
  std::vector<Cursor> cursors_;
  EdgeBatch window_;
  size_t next_ = 0;
};

EdgeSorter::EdgeSorter(const Options& options)
    : options_(options), runs_(std::make_unique<Runs>(options_)) {}

EdgeSorter::~EdgeSorter() = default;

void EdgeSorter::add(std::span<const int64_t> sources, std::span<const int64_t> targets,
                     std::span<const float> values) {
  const int64_t width = options_.values_per_edge;
  STOKER_ASSERT(runs_ && sources.size() == targets.size());
  STOKER_ASSERT(values.size() == sources.size() * width);
  for (size_t i = 0; i < sources.size(); ++i) {
    const int64_t source = sources[i];
    const int64_t target = targets[i];
    if ((source | target) >> 31 != 0) {
      throw InputError(concat("an edge joins ", source, " and ", target,
                              ", but node numbers run from 0 to 2^31 - 1"));
    }
    runs_->push(key_of(source, target), values.data() + i * width);
  }
}

EdgeSorter::Filled EdgeSorter::read(int64_t num_targets, std::span<int64_t> offsets,
                                    std::span<int32_t> neighbors, std::span<float> values) {
  const int64_t width = options_.values_per_edge;
  STOKER_ASSERT(!offsets.empty() && !neighbors.empty());
  STOKER_ASSERT(values.size() == neighbors.size() * width);
  if (runs_) {
    const std::vector<Run> runs = std::exchange(runs_, nullptr)->finish();
    merge_ = std::make_unique<Merge>(options_, runs);
  }
  Filled filled{};
  while (filled.edges < std::ssize(neighbors)) {
    const uint64_t key = merge_->key();
    const int64_t target = std::min(target_of(key), num_targets);
    for (; next_target_ <= target; ++next_target_) {
      if (filled.offsets == std::ssize(offsets)) return filled;
      offsets[filled.offsets++] = edges_read_;
    }
    if (key == kNoEdge) break;
    neighbors[filled.edges] = static_cast<int32_t>(source_of(key));
    std::copy_n(merge_->values(), width, values.data() + filled.edges * width);
    ++filled.edges;
    ++edges_read_;
    do {
      merge_->pop();
    } while (options_.distinct && merge_->key() == key);
  }
  return filled;
}

}  // namespace stoker
