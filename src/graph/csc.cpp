// A stable two-level counting sort. One level would miss the cache at every edge, so edges are
// first dealt into buckets of neighbouring destinations, and each bucket is then sorted inside the
// cache.
#include "stoker/csc.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "core/threads.h"
#include "stoker/error.h"

namespace stoker {
namespace {

using Offset = uint16_t;  // A destination less the first one of its bucket.
constexpr int kBucketCountBits = 9;
constexpr int64_t kAhead = 16;
constexpr int64_t kSmallestChunk = 1 << 16;
constexpr int64_t kMostNodes = int64_t{1} << 36;

[[noreturn, gnu::cold]] void throw_bad_endpoint(int64_t edge, const char* end, int64_t id,
                                                int64_t count) {
  throw InputError(concat("edge ", edge, " has ", end, " ", id, ", but the graph has ", count,
                          " nodes (ids 0 to ", count - 1, "); correct the edge or set num_nodes"));
}

void check_endpoint(int64_t edge, const char* end, int64_t id, int64_t count) {
  if (!in_range(id, count)) throw_bad_endpoint(edge, end, id, count);
}

template <class Visitor>
void with_id_type(int64_t count, Visitor&& visitor) {
  needs_wide_ids(count) ? visitor(int64_t{}) : visitor(int32_t{});
}

Ids ids_in(const Buffer& buffer, int64_t count) {
  return needs_wide_ids(count) ? Ids(buffer.as<int64_t>().data()) : buffer.as<int32_t>().data();
}

// Moves `values[i]` to `values[places[i]]`.
template <class T>
void permute(T* values, std::span<const int64_t> places, BufferPool& pool) {
  const Buffer scratch = pool.acquire(std::ssize(places) * static_cast<int64_t>(sizeof(T)));
  T* const sorted = scratch.as<T>().data();
  for (size_t i = 0; i < places.size(); ++i) sorted[places[i]] = values[i];
  std::copy_n(sorted, places.size(), values);
}

class Builder {
 public:
  Builder(Ids sources, Ids destinations, Csc& csc, int threads)
      : sources_(sources),
        destinations_(destinations),
        csc_(csc),
        threads_(threads),
        shift_(std::clamp<int>(
            std::bit_width(static_cast<uint64_t>(csc.num_destinations)) - kBucketCountBits, 0, 16)),
        buckets_((csc.num_destinations >> shift_) + 1),
        chunk_(std::max(kSmallestChunk, ceil_div(csc.num_edges, threads))),
        chunks_(ceil_div(csc.num_edges, chunk_)),
        cursors_(chunks_ * buckets_),
        starts_(buckets_ + 1) {}

  // Counts each chunk's edges per bucket, and returns whether the edges are sorted already.
  bool count() {
    std::vector<char> sorted(chunks_);
    parallel_ranges(csc_.num_edges, chunk_, threads_, [&](int64_t begin, int64_t end) {
      int64_t* const counts = &cursors_[begin / chunk_ * buckets_];
      int64_t previous = begin > 0 ? destinations_[begin - 1] : 0;
      bool ascending = true;
      for (int64_t e = begin; e < end; ++e) {
        const int64_t destination = destinations_[e];
        check_endpoint(e, "destination", destination, csc_.num_destinations);
        ++counts[destination >> shift_];
        ascending &= std::exchange(previous, destination) <= destination;
      }
      sorted[begin / chunk_] = ascending;
    });
    int64_t total = 0;
    for (int64_t bucket = 0; bucket < buckets_; ++bucket) {
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        total += std::exchange(cursors_[chunk * buckets_ + bucket], total);
      }
      starts_[bucket + 1] = total;
    }
    return std::ranges::all_of(sorted, std::identity());
  }

  template <class Node>
  void copy_sorted() {
    Node* const neighbors = allocate<Node>(csc_.neighbors);
    int64_t* const offsets = csc_.offsets.as<int64_t>().data();
    parallel_ranges(csc_.num_edges, chunk_, threads_, [&](int64_t begin, int64_t end) {
      int64_t node = begin > 0 ? destinations_[begin - 1] + 1 : 0;
      for (int64_t e = begin; e < end; ++e) {
        neighbors[e] = source<Node>(e);
        while (node <= destinations_[e]) offsets[node++] = e;
      }
    });
    const int64_t rest = csc_.num_edges > 0 ? destinations_[csc_.num_edges - 1] + 1 : 0;
    std::fill(offsets + rest, offsets + csc_.num_destinations + 1, csc_.num_edges);
  }

  template <class Node, class Edge>
  void sort() {
    Node* const neighbors = allocate<Node>(csc_.neighbors);
    Edge* const edge_ids = allocate<Edge>(csc_.edge_ids);
    Buffer scratch;
    Offset* const within = allocate<Offset>(scratch);
    parallel_ranges(csc_.num_edges, chunk_, threads_, [&](int64_t begin, int64_t end) {
      int64_t* const cursors = &cursors_[begin / chunk_ * buckets_];
      const int shift = shift_;
      for (int64_t e = begin; e < end; ++e) {
        const int64_t destination = destinations_[e];
        const int64_t place = cursors[destination >> shift]++;
        // There are more streams than the hardware follows, so each asks for its own next line.
        __builtin_prefetch(neighbors + place + kAhead, 1);
        __builtin_prefetch(edge_ids + place + kAhead, 1);
        __builtin_prefetch(within + place + 2 * kAhead, 1);
        neighbors[place] = source<Node>(e);
        edge_ids[place] = static_cast<Edge>(e);
        within[place] = static_cast<Offset>(destination & ((1 << shift) - 1));
      }
    });
    const auto pool = BufferPool::create();
    pool->keep(4 * threads_);
    parallel_for(buckets_, threads_, [&](int64_t bucket) {
      const Buffer places = pool->acquire(8 * (starts_[bucket + 1] - starts_[bucket]));
      place_bucket(bucket, within, places.as<int64_t>());
      permute(neighbors + starts_[bucket], places.as<int64_t>(), *pool);
      permute(edge_ids + starts_[bucket], places.as<int64_t>(), *pool);
    });
  }

 private:
  template <class T>
  T* allocate(Buffer& buffer) const {
    buffer = Buffer(csc_.num_edges * static_cast<int64_t>(sizeof(T)));
    return buffer.as<T>().data();
  }

  template <class Node>
  Node source(int64_t edge) const {
    check_endpoint(edge, "source", sources_[edge], csc_.num_sources);
    return static_cast<Node>(sources_[edge]);
  }

  // Writes the offsets of a bucket's nodes, and where in the bucket each edge belongs.
  void place_bucket(int64_t bucket, const Offset* within, std::span<int64_t> places) const {
    const std::span edges(within + starts_[bucket], within + starts_[bucket + 1]);
    const int64_t first = bucket << shift_;
    std::vector<int64_t> cursors(std::min<int64_t>(1 << shift_, csc_.num_destinations + 1 - first));
    for (const Offset node : edges) ++cursors[node];
    int64_t* offset = csc_.offsets.as<int64_t>().data() + first;
    int64_t total = 0;
    for (int64_t& cursor : cursors) {
      *offset++ = starts_[bucket] + total;
      total += std::exchange(cursor, total);
    }
    std::ranges::transform(edges, places.begin(), [&](Offset node) { return cursors[node]++; });
  }

  const Ids sources_;
  const Ids destinations_;
  Csc& csc_;
  const int threads_;
  const int shift_;  // A destination's bucket is its id shifted right by this.
  const int64_t buckets_;
  const int64_t chunk_;  // Edges per thread.
  const int64_t chunks_;
  std::vector<int64_t> cursors_;  // By chunk and bucket: where its next edge goes.
  std::vector<int64_t> starts_;   // By bucket: where its edges begin.
};

}  // namespace

CscView Csc::view() const {
  return {num_sources,
          num_destinations,
          num_edges,
          offsets.as<int64_t>().data(),
          ids_in(neighbors, num_sources),
          ids_in(edge_ids, num_edges)};
}

Csc build_csc(Ids sources, Ids destinations, int64_t num_edges, int64_t num_sources,
              int64_t num_destinations, int threads) {
  for (const int64_t count : {num_sources, num_destinations}) {
    if (!in_range(count, kMostNodes + 1)) {
      throw InputError(concat("the graph has ", count, " nodes, but the limit is ", kMostNodes,
                              "; number its nodes from 0 without gaps"));
    }
  }
  Csc csc{num_sources, num_destinations, num_edges, Buffer((num_destinations + 1) * 8)};
  Builder builder(sources, destinations, csc, std::max(threads, 1));
  const bool sorted = builder.count();
  with_id_type(num_sources, [&]<class Node>(Node) {
    if (sorted) return builder.copy_sorted<Node>();
    with_id_type(num_edges, [&]<class Edge>(Edge) { builder.sort<Node, Edge>(); });
  });
  return csc;
}

}  // namespace stoker
