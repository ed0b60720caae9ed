// Questions about a block of text that take one pass, without branches, over it.
#pragma once

#include <cstdint>
#include <string_view>

namespace stoker {

int64_t count_lines(std::string_view text);

// Whether the text is only runs of digits without leading zeros, each followed by one delimiter or
// newline.
bool only_integers(std::string_view text, char delimiter);

// The delimiters due in eight such lines can be counted in a byte.
constexpr int64_t kWidestScan = 32;

// Whether every line has `width` - 1 delimiters. `width` is at most kWidestScan.
bool has_width(std::string_view text, char delimiter, int64_t width);

}  // namespace stoker
