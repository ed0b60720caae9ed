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

bool has_marks(std::string_view line) {
  return line.find_first_not_of(" \t") != std::string_view::npos;
}

bool is_integer(std::string_view text) {
  if (text.empty() || std::ssize(text) > std::numeric_limits<int64_t>::digits10) return false;
  return (text[0] != '0' || text.size() == 1) &&
         std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
}

bool needs_quotes(std::string_view text) {
  return std::ranges::any_of(std::string_view(",\"\n"),
                             [&](char c) { return text.find(c) != std::string_view::npos; });
}

char* write_quoted(std::string_view text, char* out) {
  *out++ = '"';
  for (const char c : text) out = std::fill_n(out, c == '"' ? 2 : 1, c);
  *out++ = '"';
  return out;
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
    } else if (reader.is_blank() && !(layout.keeps_empty_values && has_marks(reader.text()))) {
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
  return at(row * width_ + column);
}

bool TextCells::holds_integers(int64_t column) const {
  for (int64_t row = 0; row < num_rows(); ++row) {
    if (!is_integer(value(row, column))) return false;
  }
  return true;
}

std::string TextCells::csv(std::span<const int64_t> columns, char separator) const {
  if (columns.empty()) return {};
  // Asked of the whole block, this is one quick search, and the answer is nearly always no.
  const bool quotes_all = needs_quotes(values_);
  size_t bytes = 0;
  for (int64_t row = 0; row < num_rows(); ++row) {
    for (const int64_t column : columns) bytes += value(row, column).size();
  }
  std::string text(bytes * (quotes_all ? 2 : 1) + 3 * num_rows() * columns.size(), '\0');
  char* out = text.data();
  for (int64_t row = 0; row < num_rows(); ++row) {
    for (const int64_t column : columns) {
      const std::string_view cell = at(row * width_ + column);
      out = quotes_all || cell.empty() ? write_quoted(cell, out) : std::ranges::copy(cell, out).out;
      *out++ = separator;
    }
    out[-1] = '\n';
  }
  text.resize(out - text.data());
  return text;
}

}  // namespace stoker
