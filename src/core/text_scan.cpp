#include "core/text_scan.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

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
  if (width < 1 || width > kWidestScan) throw std::invalid_argument("too wide to scan in bytes");
  static_assert(std::endian::native == std::endian::little);
  using Bytes = char __attribute__((vector_size(8)));
  // Multiplied by this, each byte of a word becomes the sum of the bytes up to it.
  constexpr uint64_t kOnes = 0x0101010101010101;
  const auto per_line = static_cast<uint64_t>(width - 1);
  uint64_t pending = 0;  // Delimiters since the last newline.
  uint64_t wrong = 0;
  const auto scan = [&](const char* start, size_t length) {
    Bytes bytes{};
    std::memcpy(&bytes, start, length);
    const auto newlines = std::bit_cast<uint64_t>(bytes == '\n');
    const auto delimiters = std::bit_cast<uint64_t>(bytes == delimiter);
    const uint64_t seen = (delimiters & kOnes) * kOnes;
    const uint64_t due = (newlines & kOnes) * (per_line * kOnes);
    wrong |= ((seen + pending * kOnes) ^ due) & newlines;
    pending += (seen >> 56) - (due >> 56);
    wrong |= pending > per_line;
  };
  const size_t whole = text.size() - text.size() % sizeof(Bytes);
  for (size_t i = 0; i < whole; i += sizeof(Bytes)) scan(&text[i], sizeof(Bytes));
  if (whole < text.size()) scan(&text[whole], text.size() - whole);
  return wrong == 0;
}

}  // namespace stoker
