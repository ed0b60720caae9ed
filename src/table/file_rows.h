// The disk tier: which rows a file must give, and reading them.
#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "core/file_ranges.h"
#include "stoker/table.h"

namespace stoker {

// Threads that read one table at once. One core makes only some 150,000 small reads a second.
constexpr int kMostReaders = 4;

// A row that is not in the table's cache.
struct Miss {
  int64_t position;  // Among the file's rows.
  int64_t place;     // Where it is wanted.
};

[[noreturn]] void refuse_id(const TableView& table, std::span<const int64_t> ids, int64_t place);

// In the order of `ids`. Throws `InputError` for an id or a position that is out of range.
std::vector<Miss> find_misses(const TableView& table, std::span<const int64_t> ids);

// Stable.
void sort_by_position(std::vector<Miss>& misses);

inline FileRange range_of(const TableView& table, int64_t position) {
  return {table.file_offset + position * table.stride, table.bytes_per_row()};
}

// Gathers those of `ids` that are not in the table's cache.
void gather_from_file(const TableView& table, std::span<const int64_t> ids, Destination out,
                      int threads, const std::stop_token& stop);

}  // namespace stoker
