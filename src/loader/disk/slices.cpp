#include "loader/disk/slices.h"

#include <algorithm>
#include <cstring>
#include <system_error>

namespace stoker {

void Slices::read(const FileArray& array, const std::stop_token& stop, const Consumer& consume) {
  if (!std::ranges::is_sorted(slices_, {}, &Slice::first)) {
    std::ranges::sort(slices_, {}, &Slice::first);
  }
  ranges_.clear();
  for (const Slice& slice : slices_) {
    ranges_.push_back({array.offset + slice.first * array.width, slice.count * array.width});
  }
  const auto hand_over = [&](size_t i, const std::byte* values) { consume(slices_[i], values); };
  if (!ranges_.empty() && !read_ranges(array.file, ranges_, hand_over, stop)) {
    throw std::system_error(std::make_error_code(std::errc::operation_canceled), "reading edges");
  }
}

void read_values(const FileArray& array, int64_t first, std::span<std::byte> out,
                 const std::stop_token& stop) {
  Slices slices;
  const int64_t count = std::ssize(out) / array.width;
  for (int64_t done = 0; done < count; done += kLongestSlice) {
    slices.add({first + done, std::min(kLongestSlice, count - done), done});
  }
  slices.read(array, stop, [&](const Slice& slice, const std::byte* values) {
    std::memcpy(&out[slice.tag * array.width], values, slice.count * array.width);
  });
}

}  // namespace stoker
