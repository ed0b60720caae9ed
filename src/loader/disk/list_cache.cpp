#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/common/neighbors.h"
#include "kernels/cpu/damage.h"
#include "loader/disk/slices.h"
#include "stoker/disk_lists.h"

namespace stoker {
namespace {

constexpr int64_t kNodesBetweenPolls = 1 << 22;
// So much is read between two polls.
constexpr int64_t kSlicesAtOnce = 1 << 14;
constexpr int64_t kEdgesAtOnce = 1 << 22;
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

void for_each_node(const CscView& csc, const ListCache::Poll& poll, const auto& body) {
  for (int64_t first = 0; first < csc.num_destinations; first += kNodesBetweenPolls) {
    poll();
    const int64_t end = std::min(first + kNodesBetweenPolls, csc.num_destinations);
    for (int64_t node = first; node < end; ++node) body(node);
  }
}

// Each of the `parts` of lists is tagged with its place in the cache, and they ascend.
void copy_values(const FileArray& array, std::span<const Slice> parts, std::byte* out) {
  Slices slices;
  for (const Slice& part : parts) slices.add(part);
  slices.read(array, {}, [&](const Slice& slice, const std::byte* values) {
    std::memcpy(out + slice.tag * array.width, values, slice.count * array.width);
  });
}

// A part's running sums go on from those before it.
void copy_sums(const FileArray& array, std::span<const Slice> parts, std::span<uint64_t> out) {
  Slices slices;
  for (const Slice& part : parts) slices.add({part.first, part.count + 1, part.tag});
  slices.read(array, {}, [&](const Slice& slice, const std::byte* values) {
    const auto* const sums = reinterpret_cast<const uint64_t*>(values);
    const uint64_t shift = out[slice.tag] - sums[0];
    for (int64_t i = 1; i < slice.count; ++i) out[slice.tag + i] = sums[i] + shift;
  });
}

void copy_marks(const FileArray& array, std::span<const Slice> parts, std::span<uint32_t> out) {
  Slices slices;
  for (int64_t i = 0; const Slice& part : parts) {
    slices.add({part.first / 32, ceil_div(part.first % 32 + part.count, 32), i++});
  }
  slices.read(array, {}, [&](const Slice& slice, const std::byte* values) {
    const auto* const words = reinterpret_cast<const uint32_t*>(values);
    const Slice& part = parts[slice.tag];
    for (int64_t from = part.first % 32, to = part.tag; to < part.tag + part.count; ++from, ++to) {
      out[to / 32] |= (words[from / 32] >> (from % 32) & 1U) << (to % 32);
    }
  });
}

}  // namespace

ListCache::ListCache(const CscView& csc, const ListFiles& files, std::span<const uint16_t> visits,
                     int64_t bytes, const Poll& poll)
    : index_(ceil_div(csc.num_destinations, 32)) {
  STOKER_ASSERT(std::ssize(visits) == csc.num_destinations);
  const int64_t room = bytes - std::ssize(index_) * int64_t{sizeof(CacheWord)};
  choose(csc, bits_per_edge(files), visits, room, poll);
  allocate(csc, files, poll);
  fill(csc, files, poll);
}

void ListCache::choose(const CscView& csc, int64_t bits_per_edge, std::span<const uint16_t> visits,
                       int64_t room, const Poll& poll) {
  // A trial meets few of a large graph's nodes. Its visits count again, spread by degree.
  int64_t total = 1;
  for_each_node(csc, poll, [&](int64_t node) { total += visits[node]; });
  const auto prior = static_cast<float>(total) / static_cast<float>(csc.num_edges + 1);
  const auto for_each_list = [&](const auto& body) {
    for_each_node(csc, poll, [&](int64_t node) {
      const int64_t degree = edges_in_row(csc, node).degree;
      if (degree < 0) throw_damaged("the offsets of node ", node, " are out of order");
      if (degree == 0) return;
      const int64_t size = int64_t{sizeof(int64_t)} + ceil_div(degree * bits_per_edge, 8);
      const auto reads = static_cast<float>(std::min(1 + degree / kEdgesPerRead, kMostReads));
      const float expected = static_cast<float>(visits[node]) + prior * static_cast<float>(degree);
      const float worth = expected * reads / static_cast<float>(size);
      if (size <= room) body(node, size, std::bit_cast<uint32_t>(worth) >> kIgnoredBits);
    });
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

void ListCache::allocate(const CscView& csc, const ListFiles& files, const Poll& poll) {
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
  for_each_node(csc, poll, [&](int64_t node) {
    if (row_of(node) == kAbsent) return;
    end[1] = end[0] + edges_in_row(csc, node).degree;
    ++end;
  });
  const int64_t edges = *end;
  const auto room_for = [](const FileArray& array, int64_t count) {
    return array ? Buffer(count * array.width) : Buffer();
  };
  neighbors_ = room_for(files.neighbors, edges);
  edge_ids_ = room_for(files.edge_ids, edges);
  weights_ = room_for(files.cumulative_weights, edges + 1);
  repeats_ = room_for(files.repeats, ceil_div(edges, 32));
  times_ = room_for(files.times, edges);
  lists_.csc = {csc.num_sources,
                rows,
                edges,
                offsets_.as<int64_t>().data(),
                ids_in(files.neighbors, neighbors_.data()),
                ids_in(files.edge_ids, edge_ids_.data())};
}

void ListCache::fill(const CscView& csc, const ListFiles& files, const Poll& poll) {
  const auto sums = weights_.as<uint64_t>();
  const auto marks = repeats_.as<uint32_t>();
  if (files.cumulative_weights) sums[0] = 0;
  std::ranges::fill(marks, 0);

  std::vector<Slice> parts;
  int64_t place = 0;
  const auto read_parts = [&] {
    poll();
    if (files.neighbors) copy_values(files.neighbors, parts, neighbors_.data());
    if (files.edge_ids) copy_values(files.edge_ids, parts, edge_ids_.data());
    if (files.times) copy_values(files.times, parts, times_.data());
    if (files.cumulative_weights) copy_sums(files.cumulative_weights, parts, sums);
    if (files.repeats) copy_marks(files.repeats, parts, marks);
    parts.clear();
  };
  for_each_node(csc, poll, [&](int64_t node) {
    if (row_of(node) == kAbsent) return;
    const auto [begin, degree] = edges_in_row(csc, node);
    for (int64_t done = 0; done < degree; done += kLongestSlice) {
      parts.push_back({begin + done, std::min(kLongestSlice, degree - done), place});
      place += parts.back().count;
      if (std::ssize(parts) == kSlicesAtOnce || place - parts[0].tag >= kEdgesAtOnce) read_parts();
    }
  });
  read_parts();
  if (files.times) lists_.times = times_.as<int64_t>().data();
  if (files.cumulative_weights) lists_.cumulative_weights = sums.data();
  if (files.repeats) lists_.repeats = marks.data();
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
