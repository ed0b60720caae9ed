#include "core/text_scan.h"

#include <algorithm>
#include <array>

namespace stoker {

int64_t count_lines(std::string_view text) {
  constexpr size_t kStretch = 240;  // Short enough to count in bytes, 16 to an instruction.
  int64_t count = 0;
  for (size_t start = 0; start < text.size(); start += kStretch) {
    const size_t end = std::min(text.size(), start + kStretch);
    uint8_t found = 0;
    for (size_t i = start; i < end; ++i) found += text[i] == '\n';
    count += found;
  }
  return count;
}

bool only_integers(std::string_view text, char delimiter) {
  const auto digit = [](char c) -> uint8_t { return static_cast<uint8_t>(c - '0') < 10; };
  const auto wrong = [&](char before, char c, char after) -> uint8_t {
    const uint8_t separator = (c == delimiter) | (c == '\n');
    const uint8_t leading_zero = (c == '0') & (digit(before) ^ 1) & digit(after);
    return ((digit(c) | (separator & digit(before))) ^ 1) | leading_zero;
  };
  if (text.size() < 2 || !text.ends_with('\n')) return false;
  uint8_t found = wrong('\n', text[0], text[1]) | wrong(text[text.size() - 2], '\n', '\n');
  for (size_t i = 1; i + 1 < text.size(); ++i) found |= wrong(text[i - 1], text[i], text[i + 1]);
  return found == 0;
}

bool has_width(std::string_view text, char delimiter, int64_t width) {
  std::array<int64_t, 256> gain{};
  std::array<int64_t, 256> mask{};
  gain[static_cast<uint8_t>(delimiter)] = 1;
  gain['\n'] = 1 - width;
  mask['\n'] = -1;
  int64_t surplus = 0;
  int64_t found = 0;
  for (const uint8_t c : text) {
    surplus += gain[c];
    found |= surplus & mask[c];
  }
  return found == 0;
}

}  // namespace stoker
