#include "table/file_rows.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <numeric>
#include <system_error>

#include "core/threads.h"
#include "kernels/cpu/copy_rows.h"
#include "stoker/error.h"

namespace stoker {
namespace {

constexpr int kDigitBits = 10;
constexpr int64_t kDigits = 1 << kDigitBits;
constexpr int64_t kRowsPerReader = 1 << 16;

bool is_cached(const TableView& table, int64_t id) {
  return table.cache_index != nullptr && (table.cache_index[id / 32].cached >> id % 32 & 1) != 0;
}

template <class Position>
void reorder(std::span<Miss> misses, const Position* positions, int64_t num_rows) {
  for (Miss& miss : misses) {
    const int64_t position = positions[miss.position];
    if (!in_range(position, num_rows)) {
      throw InputError(concat("the order of a table's rows is damaged: it puts row ", miss.position,
                              " at ", position, " of ", num_rows, "; restore the store"));
    }
    miss.position = position;
  }
}

}  // namespace

void refuse_id(const TableView& table, std::span<const int64_t> ids, int64_t place) {
  throw InputError(concat("ids[", place, "] is ", ids[place], ", but the table has ",
                          table.num_rows, " rows (ids 0 to ", table.num_rows - 1, ")"));
}

std::vector<Miss> find_misses(const TableView& table, std::span<const int64_t> ids) {
  std::vector<Miss> misses(ids.size());
  size_t count = 0;
  for (int64_t place = 0; place < std::ssize(ids); ++place) {
    if (!in_range(ids[place], table.num_rows)) refuse_id(table, ids, place);
    misses[count] = {ids[place], place};
    count += is_cached(table, ids[place]) ? 0 : 1;  // A branch would be a coin's toss.
  }
  misses.resize(count);
  if (table.positions32 != nullptr) reorder(misses, table.positions32, table.num_rows);
  if (table.positions64 != nullptr) reorder(misses, table.positions64, table.num_rows);
  return misses;
}

void sort_by_position(std::vector<Miss>& misses) {
  if (std::ranges::is_sorted(misses, {}, &Miss::position)) return;
  const int64_t last = std::ranges::max(misses, {}, &Miss::position).position;
  std::vector<Miss> sorted(misses.size());
  for (int shift = 0; last >> shift > 0; shift += kDigitBits) {
    const auto digit = [shift](const Miss& miss) { return (miss.position >> shift) % kDigits; };
    std::array<int64_t, kDigits> next{};
    for (const Miss& miss : misses) ++next[digit(miss)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for (const Miss& miss : misses) sorted[next[digit(miss)]++] = miss;
    misses.swap(sorted);
  }
}

void gather_from_file(const TableView& table, std::span<const int64_t> ids, Destination out,
                      int threads, const std::stop_token& stop) {
  std::vector<Miss> misses = find_misses(table, ids);
  sort_by_position(misses);
  const int64_t out_bytes = row_bytes(out.encoding, table.width);
  const auto read = [&](int64_t begin, int64_t end) {
    std::vector<FileRange> ranges(end - begin);
    for (int64_t i = begin; i < end; ++i) ranges[i - begin] = range_of(table, misses[i].position);
    const auto copy = [&](size_t i, const std::byte* row) {
      std::byte* const to = out.data + misses[begin + i].place * out_bytes;
      copy_rows(table, {&row, 1}, {to, out.encoding}, false);
    };
    std::ignore = read_ranges(table.file, ranges, copy, stop);
  };
  parallel_ranges(std::ssize(misses), kRowsPerReader, std::min(threads, kMostReaders), read);
}

void write_rows(const TableView& table, std::span<const int64_t> ids, const std::byte* rows) {
  STOKER_ASSERT(table.positions32 == nullptr && table.positions64 == nullptr);
  const int64_t bytes = table.bytes_per_row();
  for (const int64_t id : ids) {
    STOKER_ASSERT(in_range(id, table.num_rows));
    for (int64_t done = 0; done < bytes;) {
      const ssize_t count =
          pwrite(table.file, rows + done, bytes - done, range_of(table, id).offset + done);
      if (count < 0 && errno != EINTR) {
        throw std::system_error(errno, std::generic_category(), "writing a table's file");
      }
      done += std::max<ssize_t>(count, 0);
    }
    rows += bytes;
  }
}

}  // namespace stoker
