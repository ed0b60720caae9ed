// The topology of one edge set, with its edges grouped by destination.
#pragma once

#include <cstdint>
#include <span>

#include "stoker/buffer.h"
#include "stoker/portable.h"

namespace stoker {

// Views ids that are stored in 32 or 64 bits, on the host or the device.
class Ids {
 public:
  Ids() = default;
  STOKER_HOST_DEVICE Ids(const int32_t* data) : data_(data), wide_(false) {}
  STOKER_HOST_DEVICE Ids(const int64_t* data) : data_(data), wide_(true) {}

  STOKER_HOST_DEVICE explicit operator bool() const { return data_ != nullptr; }

  STOKER_HOST_DEVICE int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

  const void* address(int64_t i) const {
    return static_cast<const char*>(data_) + (i << (2 + wide_));
  }

  // Calls `visitor` with the typed pointer, so that a hot loop branches on the width only once.
  template <class Visitor>
  decltype(auto) visit(Visitor&& visitor) const {
    return wide_ ? visitor(static_cast<const int64_t*>(data_))
                 : visitor(static_cast<const int32_t*>(data_));
  }

 private:
  const void* data_ = nullptr;
  bool wide_ = false;
};

// A trivially copyable view. Its contents may come from a damaged file, so readers check each
// offset and id that they use.
struct CscView {
  int64_t num_sources = 0;
  int64_t num_destinations = 0;
  int64_t num_edges = 0;
  const int64_t* offsets = nullptr;  // Node v's edges are at [offsets[v], offsets[v + 1]).
  Ids neighbors;                     // The source of each edge.
  Ids edge_ids;  // Each edge's position in the input; empty if it has not moved.
};

// Owns its arrays. Ids take 32 bits where their range allows.
struct Csc {
  int64_t num_sources = 0;
  int64_t num_destinations = 0;
  int64_t num_edges = 0;
  Buffer offsets;
  Buffer neighbors;
  Buffer edge_ids;

  CscView view() const;
};

// Whether ids below `count` need 64 bits.
constexpr bool needs_wide_ids(int64_t count) {
  return count > int64_t{1} << 31;
}

// Groups edges by destination and keeps their order within one. Beyond the result it takes two
// bytes per edge. Throws `InputError` for the first id out of range.
Csc build_csc(Ids sources, Ids destinations, int64_t num_edges, int64_t num_sources,
              int64_t num_destinations, int threads);

}  // namespace stoker
