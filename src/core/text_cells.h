// A block of delimited text as a grid of values, with an account of every line that is not in it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text_rows.h"

namespace stoker {

struct TextLayout {
  int64_t width;                    // Any values after so many must be empty.
  std::vector<std::string> header;  // If there is one, rows that repeat it are left out.
  bool keeps_empty_values;          // A line like `,` or `""` is a row, and not a blank.
};

struct BrokenRows {
  int64_t count = 0;
  int64_t first_line = 0;
  std::string first_text;
};

struct LeftOut {
  std::vector<std::string> comments;
  int64_t headers = 0;
  int64_t extra_lines = 0;  // Those that continue a quoted value.
  BrokenRows ragged;
  BrokenRows misquoted;
};

// Owns its values, and never changes, so any threads may read it.
class TextCells {
 public:
  TextCells(std::string_view text, const Dialect& dialect, const TextLayout& layout);

  int64_t num_rows() const { return std::ssize(lines_); }
  const LeftOut& left_out() const { return left_out_; }
  int64_t line(int64_t row) const { return lines_.at(row); }
  std::string_view value(int64_t row, int64_t column) const;
  // Whether each value is up to 18 digits, without leading zeros.
  bool holds_integers(int64_t column) const;

  // These columns as RFC 4180 text with no blank lines. With '\n' for `separator`, every value is
  // a row of its own.
  std::string csv(std::span<const int64_t> columns, char separator) const;

 private:
  void add(const RowReader& reader, const TextLayout& layout);
  std::string_view at(size_t cell) const {
    return {values_.data() + starts_[cell], starts_[cell + 1] - starts_[cell]};
  }

  int64_t width_;
  std::string values_;
  std::vector<uint32_t> starts_{0};  // In `values_`, row by row, and then its end.
  std::vector<uint32_t> lines_;
  LeftOut left_out_;
};

}  // namespace stoker
