// The disk tier. It uses pread and not a mapping, so that a failed read is an exception and not a
// signal.
#pragma once

#include <span>
#include <stop_token>

#include "stoker/table.h"

namespace stoker {

// Gathers those of `ids`, all in range, that are not in the table's cache.
void gather_from_file(const TableView& table, std::span<const int64_t> ids, Destination out,
                      const std::stop_token& stop);

}  // namespace stoker
