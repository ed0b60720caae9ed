// Slices of an array in a file, collected in any order and then read as one batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <vector>

#include "core/file_ranges.h"
#include "stoker/disk_lists.h"

namespace stoker {

// The most values of a list that are held at once. A longer one is read in pieces, or searched.
inline constexpr int64_t kLongestSlice = 1 << 17;

struct Slice {
  int64_t first;
  int64_t count;
  int64_t tag;  // The caller's.
};

class Slices {
 public:
  using Consumer = std::function<void(const Slice&, const std::byte* values)>;

  void clear() { slices_.clear(); }
  bool empty() const { return slices_.empty(); }
  void add(Slice slice) { slices_.push_back(slice); }

  // In the order of the file. The values last for one call. A stop request is a `system_error`.
  void read(const FileArray& array, const std::stop_token& stop, const Consumer& consume);

 private:
  std::vector<Slice> slices_;
  std::vector<FileRange> ranges_;
};

inline Ids ids_in(const FileArray& array, const std::byte* values) {
  return array.width == sizeof(int64_t) ? Ids(reinterpret_cast<const int64_t*>(values))
                                        : Ids(reinterpret_cast<const int32_t*>(values));
}

// Fills `out` with the values from `first` on.
void read_values(const FileArray& array, int64_t first, std::span<std::byte> out,
                 const std::stop_token& stop = {});

}  // namespace stoker
