#include "table/file_rows.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <vector>

#include "core/threads.h"
#include "kernels/common/rows.h"
#include "kernels/cpu/copy_rows.h"
#include "stoker/buffer.h"
#include "stoker/error.h"

namespace stoker {
namespace {

// Reads in flight. They mostly sleep, so this has nothing to do with the number of cores.
constexpr int kReaders = 64;
// A gap of up to this many bytes is cheaper to read through than to pay for another request.
constexpr int64_t kWidestGap = 8 << 10;
constexpr int64_t kLongestRead = 256 << 10;
// What O_DIRECT requires of offsets, lengths and addresses, on any device.
constexpr int64_t kSector = 4096;

struct Wanted {
  int64_t id;
  int64_t place;  // In the output.
};

int64_t offset_of(const TableView& table, int64_t id) {
  return table.file_offset + id * table.stride;
}

// Reads at least `needed` bytes at `offset`, asking for whole sectors.
void read_sectors(int file, int64_t offset, int64_t needed, std::byte* to) {
  for (int64_t done = 0; done < needed;) {
    const ssize_t count = pread(file, to + done, round_up(needed, kSector) - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0)
      throw std::system_error(errno, std::generic_category(), "reading a table's file");
    // Only the end of the file cuts a read short of a sector's end.
    if (count == 0 || (done + count < needed && count % kSector != 0)) {
      throw InputError(concat("a table's file ends before byte ", offset + needed,
                              ": it was cut short while in use"));
    }
    done += count;
  }
}

// Cuts sorted rows into runs that are each worth one read.
std::vector<std::span<const Wanted>> merge(const TableView& table, std::span<const Wanted> rows) {
  std::vector<std::span<const Wanted>> runs;
  size_t first = 0;
  for (size_t i = 1; i <= rows.size(); ++i) {
    if (i == rows.size() || (rows[i].id - rows[i - 1].id - 1) * table.stride > kWidestGap ||
        (rows[i].id - rows[first].id) * table.stride > kLongestRead) {
      runs.push_back(rows.subspan(first, i - first));
      first = i;
    }
  }
  return runs;
}

}  // namespace

void gather_from_file(const TableView& table, std::span<const int64_t> ids, Destination out,
                      const std::stop_token& stop) {
  std::vector<Wanted> wanted;
  for (int64_t place = 0; place < std::ssize(ids); ++place) {
    if (locate(table, ids[place]) == nullptr) wanted.push_back({ids[place], place});
  }
  std::ranges::sort(wanted, {}, &Wanted::id);
  const auto runs = merge(table, wanted);

  const int64_t out_bytes = row_bytes(out.encoding, table.width);
  std::atomic<size_t> next = 0;
  parallel_for(std::min<int64_t>(kReaders, std::ssize(runs)), kReaders, [&](int64_t /*reader*/) {
    const Buffer sectors(kLongestRead + table.bytes_per_row() + 2 * kSector);
    for (size_t i = next++; i < runs.size() && !stop.stop_requested(); i = next++) {
      const int64_t begin = offset_of(table, runs[i].front().id) / kSector * kSector;
      const int64_t end = offset_of(table, runs[i].back().id) + table.bytes_per_row();
      read_sectors(table.file, begin, end - begin, sectors.data());
      for (const auto& [id, place] : runs[i]) {
        const std::byte* const row = sectors.data() + (offset_of(table, id) - begin);
        copy_rows(table, {&row, 1}, {out.data + place * out_bytes, out.encoding}, false);
      }
    }
  });
}

void write_rows(const TableView& table, std::span<const int64_t> ids, const std::byte* rows) {
  const int64_t bytes = table.bytes_per_row();
  for (const int64_t id : ids) {
    STOKER_ASSERT(in_range(id, table.num_rows));
    for (int64_t done = 0; done < bytes;) {
      const ssize_t count =
          pwrite(table.file, rows + done, bytes - done, offset_of(table, id) + done);
      if (count < 0 && errno != EINTR) {
        throw std::system_error(errno, std::generic_category(), "writing a table's file");
      }
      done += std::max<ssize_t>(count, 0);
    }
    rows += bytes;
  }
}

}  // namespace stoker
