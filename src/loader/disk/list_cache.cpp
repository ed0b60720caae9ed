#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "kernels/common/neighbors.h"
#include "kernels/cpu/damage.h"
#include "loader/disk/slices.h"
#include "stoker/disk_lists.h"
#include "stoker/edges.h"

namespace stoker {
namespace {

constexpr int64_t kNodesAtOnce = 1 << 16;
// A draw takes one read, and one more for so many edges of the list, up to a usual fanout.
constexpr int64_t kEdgesPerRead = 4096;
constexpr int64_t kMostReads = 10;
// Lists are ranked by the leading bits of a float, which tell worths apart that differ by 1%.
constexpr int kIgnoredBits = 16;

int64_t bits_per_edge(const ListFiles& files) {
  int64_t bits = files.repeats ? 1 : 0;
  for (const FileArray& array :
       {files.neighbors, files.edge_ids, files.cumulative_weights, files.times}) {
    bits += array ? 8 * array.width : 0;
  }
  return bits;
}

}  // namespace

ListCache::ListCache(const CscView& csc, const ListFiles& files, std::span<const uint16_t> visits,
                     int64_t bytes)
    : whole_(csc), files_(files), index_(ceil_div(csc.num_destinations, 32)) {
  STOKER_ASSERT(std::ssize(visits) == csc.num_destinations);
  choose(visits, bytes - std::ssize(index_) * int64_t{sizeof(CacheWord)});
  allocate();
}

void ListCache::choose(std::span<const uint16_t> visits, int64_t room) {
  // A trial meets few of a large graph's nodes. Its visits count again, spread by degree.
  const auto prior = static_cast<float>(std::reduce(visits.begin(), visits.end(), int64_t{1})) /
                     static_cast<float>(whole_.num_edges + 1);
  const int64_t bits = bits_per_edge(files_);
  const auto for_each_list = [&](const auto& body) {
    for (int64_t node = 0; node < whole_.num_destinations; ++node) {
      const int64_t degree = edges_in_row(whole_, node).degree;
      if (degree < 0) throw_damaged("the offsets of node ", node, " are out of order");
      if (degree == 0) continue;
      const int64_t size = int64_t{sizeof(int64_t)} + ceil_div(degree * bits, 8);
      const auto reads = static_cast<float>(std::min(1 + degree / kEdgesPerRead, kMostReads));
      const float expected = static_cast<float>(visits[node]) + prior * static_cast<float>(degree);
      const float worth = expected * reads / static_cast<float>(size);
      if (size <= room) body(node, size, std::bit_cast<uint32_t>(worth) >> kIgnoredBits);
    }
  };
  std::vector<int64_t> sizes(size_t{1} << (32 - kIgnoredBits));  // By rank.
  for_each_list([&](int64_t /*node*/, int64_t size, size_t rank) { sizes[rank] += size; });
  size_t border = sizes.size() - 1;
  int64_t left = room;
  for (; border > 0 && sizes[border] <= left; --border) left -= sizes[border];
  for_each_list([&](int64_t node, int64_t size, size_t rank) {
    if (rank < border || (rank == border && size > left)) return;
    left -= rank == border ? size : 0;
    index_[node / 32].cached |= 1U << (node % 32);
  });
}

void ListCache::allocate() {
  int64_t rows = 0;
  for (CacheWord& word : index_) {
    // The index counts rows in 32 bits.
    if (rows > UINT32_MAX - 32) word.cached = 0;
    word.before = static_cast<uint32_t>(rows);
    rows += std::popcount(word.cached);
  }
  offsets_ = Buffer((rows + 1) * int64_t{sizeof(int64_t)});
  int64_t* end = offsets_.as<int64_t>().data();
  *end = 0;
  for (int64_t node = 0; node < whole_.num_destinations; ++node) {
    if (row_of(node) == kAbsent) continue;
    end[1] = end[0] + edges_in_row(whole_, node).degree;
    ++end;
  }
  const int64_t edges = *end;
  const auto room_for = [](const FileArray& array, int64_t count) {
    return array ? Buffer(count * array.width) : Buffer();
  };
  neighbors_ = room_for(files_.neighbors, edges);
  edge_ids_ = room_for(files_.edge_ids, edges);
  weights_ = room_for(files_.cumulative_weights, edges + 1);
  repeats_ = room_for(files_.repeats, ceil_div(edges, 32));
  times_ = room_for(files_.times, edges);
  lists_.csc = {whole_.num_sources,
                rows,
                edges,
                offsets_.as<int64_t>().data(),
                ids_in(files_.neighbors, neighbors_.data()),
                ids_in(files_.edge_ids, edge_ids_.data())};
}

bool ListCache::fill(int64_t edges) {
  if (next_node_ > whole_.num_destinations) return true;
  Slices slices;  // Each is tagged with its place in the cache.
  Slices sums;
  for (int64_t lists = 0; next_node_ < whole_.num_destinations && edges > 0 && lists < kNodesAtOnce;
       ++next_node_) {
    const int64_t row = row_of(next_node_);
    if (row == kAbsent) continue;
    const auto [begin, degree] = edges_in_row(whole_, next_node_);
    for (int64_t done = 0; done < degree; done += kLongestSlice) {
      const int64_t count = std::min(kLongestSlice, degree - done);
      slices.add({begin + done, count, lists_.csc.offsets[row] + done});
      sums.add({begin + done, count + 1, lists_.csc.offsets[row] + done});
    }
    edges -= degree;
    ++lists;
  }
  const auto copy = [&](const FileArray& array, const Buffer& to) {
    if (!array) return;
    slices.read(array, {}, [&](const Slice& slice, const std::byte* values) {
      std::memcpy(to.data() + slice.tag * array.width, values, slice.count * array.width);
    });
  };
  copy(files_.neighbors, neighbors_);
  copy(files_.edge_ids, edge_ids_);
  copy(files_.times, times_);
  if (files_.cumulative_weights) {
    sums.read(files_.cumulative_weights, {}, [&](const Slice& slice, const std::byte* values) {
      const auto* const from = reinterpret_cast<const uint64_t*>(values);
      uint64_t* const weights = weights_.as<uint64_t>().data() + slice.tag;
      for (int64_t i = 1; i < slice.count; ++i) weights[i] = from[i] - from[i - 1];
    });
  }
  if (next_node_ < whole_.num_destinations) return false;
  finish();
  ++next_node_;
  return true;
}

void ListCache::finish() {
  if (files_.times) lists_.times = times_.as<int64_t>().data();
  if (files_.cumulative_weights) {
    const auto weights = weights_.as<uint64_t>();
    weights[0] = 0;
    std::partial_sum(weights.begin(), weights.end(), weights.begin());
    lists_.cumulative_weights = weights.data();
  }
  if (files_.repeats) {
    const auto words = repeats_.as<uint32_t>();
    std::ranges::fill(words, 0);
    if (mark_repeats(lists_.csc, words, 1)) lists_.repeats = words.data();
  }
}

int64_t ListCache::bytes() const {
  return std::ssize(index_) * int64_t{sizeof(CacheWord)} + offsets_.size() + neighbors_.size() +
         edge_ids_.size() + weights_.size() + repeats_.size() + times_.size();
}

int64_t ListCache::row_of(int64_t node) const {
  const CacheWord word = index_[node / 32];
  const uint32_t bit = 1U << (node % 32);
  if ((word.cached & bit) == 0) return kAbsent;
  return int64_t{word.before} + std::popcount(word.cached & (bit - 1));
}

}  // namespace stoker
