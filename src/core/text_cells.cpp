#include "core/text_cells.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace stoker {
namespace {

void record(BrokenRows& broken, const RowReader& reader) {
  if (broken.count++ > 0) return;
  broken.first_line = reader.line();
  broken.first_text = reader.text().substr(0, reader.text().find('\n'));
}

bool fits(std::span<const TextValue> values, size_t width) {
  const auto is_empty = [](const TextValue& value) { return value.text.empty(); };
  return values.size() >= width && std::ranges::all_of(values.subspan(width), is_empty);
}

bool needs_quotes(std::string_view value) {
  const auto is_special = [](char c) { return c == ',' || c == '"' || c == '\n'; };
  return value.empty() || std::ranges::any_of(value, is_special);
}

}  // namespace

TextCells::TextCells(std::string_view text, const Dialect& dialect, const TextLayout& layout)
    : width_(layout.width) {
  if (width_ < 1 || text.size() > std::numeric_limits<uint32_t>::max()) {
    throw std::invalid_argument("a block of text must have a column, and be under 4 GiB");
  }
  values_.reserve(text.size());
  for (RowReader reader(text, dialect); reader.next();) {
    left_out_.extra_lines += reader.extra_lines();
    if (reader.is_comment()) {
      left_out_.comments.emplace_back(reader.text());
    } else if (reader.is_blank() && (!layout.keeps_empty_values || reader.text().empty())) {
      continue;
    } else if (reader.is_misquoted()) {
      record(left_out_.misquoted, reader);
    } else if (!fits(reader.values(), width_)) {
      record(left_out_.ragged, reader);
    } else {
      add(reader, layout);
    }
  }
}

void TextCells::add(const RowReader& reader, const TextLayout& layout) {
  bool is_header = std::ssize(layout.header) == width_;
  for (int64_t column = 0; column < width_; ++column) {
    reader.append(reader.values()[column], values_);
    is_header = is_header && values_.compare(starts_.back(), -1, layout.header[column]) == 0;
    starts_.push_back(static_cast<uint32_t>(values_.size()));
  }
  if (is_header) {
    ++left_out_.headers;
    starts_.resize(starts_.size() - width_);
    values_.resize(starts_.back());
  } else {
    lines_.push_back(static_cast<uint32_t>(reader.line()));
  }
}

std::string_view TextCells::value(int64_t row, int64_t column) const {
  if (row < 0 || row >= num_rows() || column < 0 || column >= width_) {
    throw std::out_of_range("the block has no such cell");
  }
  const size_t cell = row * width_ + column;
  return {values_.data() + starts_[cell], starts_[cell + 1] - starts_[cell]};
}

std::string TextCells::csv(std::span<const int64_t> columns, char separator) const {
  std::string out;
  if (columns.empty()) return out;
  for (int64_t row = 0; row < num_rows(); ++row) {
    for (const int64_t column : columns) {
      const std::string_view text = value(row, column);
      if (needs_quotes(text)) {
        out += '"';
        for (const char c : text) out.append(c == '"' ? 2 : 1, c);
        out += '"';
      } else {
        out += text;
      }
      out += separator;
    }
    out.back() = '\n';
  }
  return out;
}

}  // namespace stoker
