#pragma once

#include <cstddef>
#include <span>

#include "stoker/table.h"

namespace stoker {

// An output larger than this does not stay in the processor's cache.
constexpr int64_t kCacheBytes = 16 << 20;

// Copies or converts `rows[i]`, a stored row of `table`, to row i of `out`. Null rows are skipped.
// With `past_cache`, the output is taken to be too large to stay in cache.
void copy_rows(const TableView& table, std::span<const std::byte* const> rows, Destination out,
               bool past_cache);

}  // namespace stoker
