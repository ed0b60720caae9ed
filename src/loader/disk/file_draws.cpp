#include "loader/disk/file_draws.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_map>
#include <utility>

namespace stoker {
namespace {

// So many values cost about as much to read as one.
constexpr int64_t kNearValues = 1024;
// LABOR holds the marks of at most so many edges at a time.
constexpr int64_t kMostMarks = 1 << 23;

// A long list's running sums, read a block at a time as a search meets them.
class SumBlocks {
 public:
  SumBlocks(const FileArray& array, int64_t end, const std::stop_token& stop)
      : array_(array), end_(end), stop_(stop) {}

  uint64_t at(int64_t position) {
    if (blocks_.size() > kMostBlocks) blocks_.clear();
    const auto [block, fresh] = blocks_.try_emplace(position / kNearValues);
    if (fresh) {
      const int64_t first = block->first * kNearValues;
      const auto values = std::span(block->second).first(std::min(kNearValues, end_ - first));
      read_values(array_, first, std::as_writable_bytes(values), stop_);
    }
    return block->second[position % kNearValues];
  }

  // Stands in for a pointer.
  struct Cursor {
    SumBlocks* blocks;
    int64_t first;

    uint64_t operator[](int64_t i) const { return blocks->at(first + i); }
    Cursor operator+(int64_t step) const { return {blocks, first + step}; }
  };

 private:
  static constexpr size_t kMostBlocks = kLongestSlice / kNearValues;

  const FileArray array_;
  const int64_t end_;
  const std::stop_token stop_;
  std::unordered_map<int64_t, std::array<uint64_t, kNearValues>> blocks_;
};

// The same edges from the start of the word that holds their first mark.
Slice from_whole_word(Neighborhood around, int64_t tag) {
  return {around.begin / 32 * 32, around.begin % 32 + around.degree, tag};
}

}  // namespace

void FileDraws::begin(const ListFiles& files, const Expansion& expansion, std::stop_token stop) {
  files_ = files;
  expansion_ = expansion;
  stop_ = std::move(stop);
}

void FileDraws::cut_by_time(std::span<FileNode> nodes) {
  if (!files_.times) return;
  Horizon horizon = expansion_.horizon;
  searches_.clear();
  for (const FileNode& node : nodes) {
    horizon.seed_times = &node.time;
    searches_.push_back({node.around.begin, node.around.degree, horizon.deadline(0)});
    if (horizon.window == Horizon::kNoWindow) continue;
    searches_.push_back({node.around.begin, node.around.degree, horizon.expiry(0)});
  }
  search_times();
  for (const Search* found = searches_.data(); FileNode & node : nodes) {
    const int64_t end = found++->low;
    const int64_t begin = horizon.window == Horizon::kNoWindow ? node.around.begin : found++->low;
    node.around = horizon.between(std::min(begin, end), end);
  }
}

// Moves each search's `low` to its first edge after the target. All halve their ranges in step,
// until they are short enough to read whole.
void FileDraws::search_times() {
  do {
    slices_.clear();
    for (int64_t i = 0; i < std::ssize(searches_); ++i) {
      const Search& search = searches_[i];
      if (search.count > kNearValues) {
        slices_.add({search.low + search.count / 2, 1, i});
      } else if (search.count > 0) {
        slices_.add({search.low, search.count, i});
      }
    }
    slices_.read(files_.times, stop_, [&](const Slice& slice, const std::byte* values) {
      Search& search = searches_[slice.tag];
      const auto* const times = reinterpret_cast<const int64_t*>(values);
      if (search.count <= kNearValues) {
        search.low += count_not_above(times, std::exchange(search.count, 0), search.target);
      } else if (*times <= search.target) {
        search.count -= slice.first - search.low;
        search.low = slice.first;
      } else {
        search.count = slice.first - search.low;
      }
    });
  } while (!slices_.empty());
}

void FileDraws::draw(std::span<const FileNode> nodes, int64_t* sources, int64_t* ids) {
  const Draw& draw = expansion_.draw;
  const bool uniform = !draw.labor && !files_.cumulative_weights;
  unread_.clear();
  for (const FileNode& node : nodes) {
    int64_t* const positions = ids + node.first;
    if (draw.takes_all(node.around)) {
      std::iota(positions, positions + node.around.degree, node.around.begin);
    } else if (uniform) {
      pick_uniformly(draw, node.around, random_of(node), positions, scratch_);
    }
    // LABOR has the sources of a list that it reads whole.
    if (!draw.labor || draw.takes_all(node.around) || node.around.degree > kLongestSlice) {
      unread_.push_back(node);
    }
  }
  if (draw.labor) pick_by_ticket(nodes, sources, ids);
  if (files_.cumulative_weights) pick_by_weight(nodes, ids);
  look_up(files_.neighbors, unread_, ids, sources);
  if (files_.edge_ids) look_up(files_.edge_ids, nodes, ids, ids);
}

void FileDraws::pick_by_weight(std::span<const FileNode> nodes, int64_t* positions) {
  const ByWeight policy{expansion_.draw};
  slices_.clear();
  for (int64_t i = 0; i < std::ssize(nodes); ++i) {
    const Neighborhood around = nodes[i].around;
    if (policy.takes_all(around)) continue;
    if (around.degree < kLongestSlice) {
      slices_.add({around.begin, around.degree + 1, i});
      continue;
    }
    SumBlocks sums(files_.cumulative_weights, around.begin + around.degree + 1, stop_);
    policy.edges_among(SumBlocks::Cursor{&sums, 0}, around, random_of(nodes[i]),
                       positions + nodes[i].first);
  }
  slices_.read(files_.cumulative_weights, stop_, [&](const Slice& slice, const std::byte* sums) {
    const FileNode& node = nodes[slice.tag];
    const std::span own(positions + node.first, policy.fanout);
    policy.edges_among(reinterpret_cast<const uint64_t*>(sums), {0, node.around.degree},
                       random_of(node), own.data());
    for (int64_t& position : own) position += slice.first;
  });
}

void FileDraws::pick_by_ticket(std::span<const FileNode> nodes, int64_t* sources,
                               int64_t* positions) {
  Labor policy{expansion_.draw};
  Slices marks;
  std::vector<int64_t> first_words(nodes.size());
  for (int64_t i = 0; i < std::ssize(nodes);) {
    slices_.clear();
    marks.clear();
    int64_t words = 0;
    for (; i < std::ssize(nodes) && words * 32 < kMostMarks; ++i) {
      if (policy.takes_all(nodes[i].around)) continue;
      if (nodes[i].around.degree > kLongestSlice) {
        pick_by_ticket_in_pieces(nodes[i], positions + nodes[i].first);
        continue;
      }
      const Slice slice = from_whole_word(nodes[i].around, i);
      slices_.add(slice);
      marks.add({slice.first / 32, ceil_div(slice.count, 32), words});
      first_words[i] = std::exchange(words, words + ceil_div(slice.count, 32));
    }
    if (files_.repeats) {
      repeats_.resize(words);
      marks.read(files_.repeats, stop_, [&](const Slice& slice, const std::byte* values) {
        std::copy_n(reinterpret_cast<const uint32_t*>(values), slice.count, &repeats_[slice.tag]);
      });
    }
    slices_.read(files_.neighbors, stop_, [&](const Slice& slice, const std::byte* values) {
      const FileNode& node = nodes[slice.tag];
      const Ids list = ids_in(files_.neighbors, values);
      policy.repeats = files_.repeats ? &repeats_[first_words[slice.tag]] : nullptr;
      scratch_.lowest.pick(policy, list, {node.around.begin - slice.first, node.around.degree},
                           random_of(node), positions + node.first);
      for (int64_t e = node.first; e < node.first + policy.fanout; ++e) {
        sources[e] = list[positions[e]];
        positions[e] += slice.first;
      }
    });
  }
}

// Keeps the lowest keys so far in a heap.
void FileDraws::pick_by_ticket_in_pieces(const FileNode& node, int64_t* positions) {
  Labor policy{expansion_.draw};
  const Random random = random_of(node);
  const auto [begin, degree] = node.around;
  std::vector<uint64_t> lowest(policy.fanout, UINT64_MAX);
  std::vector<int64_t> values(kLongestSlice + 32);
  std::vector<uint32_t> words;
  for (int64_t done = 0; done < degree; done += kLongestSlice) {
    const int64_t end = std::min(done + kLongestSlice, degree);
    const Slice slice = from_whole_word({begin + done, end - done}, 0);
    const auto bytes = std::as_writable_bytes(std::span(values));
    read_values(files_.neighbors, slice.first, bytes.first(slice.count * files_.neighbors.width),
                stop_);
    if (files_.repeats) {
      words.resize(ceil_div(slice.count, 32));
      read_values(files_.repeats, slice.first / 32, std::as_writable_bytes(std::span(words)),
                  stop_);
    }
    policy.repeats = files_.repeats ? words.data() : nullptr;
    const Ids list = ids_in(files_.neighbors, bytes.data());
    for (int64_t j = done; j < end; ++j) {
      const uint64_t key = policy.key(list, {begin - slice.first, degree}, random, j);
      if (lowest.empty() || key >= lowest.front()) continue;
      std::ranges::pop_heap(lowest);
      lowest.back() = key;
      std::ranges::push_heap(lowest);
    }
  }
  std::ranges::sort_heap(lowest);
  for (const uint64_t key : lowest) *positions++ = begin + Labor::edge_of(key);
}

// `values` may be `positions`.
void FileDraws::look_up(const FileArray& array, std::span<const FileNode> nodes,
                        const int64_t* positions, int64_t* values) {
  const Draw& draw = expansion_.draw;
  // A slice serves a node's edges from its tag's upper half on, as many as the lower half says.
  const auto tag = [](int64_t edge, int64_t count) { return edge << 32 | count; };
  slices_.clear();
  for (const FileNode& node : nodes) {
    const std::span own(positions + node.first, draw.count(node.around));
    if (own.empty()) continue;
    const auto [low, high] = std::ranges::minmax(own);
    if (high - low < kNearValues || draw.takes_all(node.around)) {
      slices_.add({low, high - low + 1, tag(node.first, std::ssize(own))});
      continue;
    }
    for (int64_t e = node.first; const int64_t position : own)
      slices_.add({position, 1, tag(e++, 1)});
  }
  slices_.read(array, stop_, [&](const Slice& slice, const std::byte* bytes) {
    const Ids found = ids_in(array, bytes);
    const int64_t first = slice.tag >> 32;
    for (int64_t e = first; e < first + (slice.tag & UINT32_MAX); ++e) {
      values[e] = found[positions[e] - slice.first];
    }
  });
}

}  // namespace stoker
