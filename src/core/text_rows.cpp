#include "core/text_rows.h"

#include <algorithm>
#include <utility>

namespace stoker {
namespace {

// The length of the space that `text` starts with, if it is one of Unicode's beyond ASCII.
size_t wide_space(std::string_view text) {
  if (text.starts_with("\u00a0")) return 2;
  const auto first = text.substr(0, 3);
  const bool is_space = (first >= "\u2000" && first <= "\u200a") || first == "\u1680" ||
                        first == "\u202f" || first == "\u205f" || first == "\u3000";
  return is_space ? 3 : 0;
}

bool is_ascii(char c) {
  return static_cast<unsigned char>(c) < 0x80;
}

size_t final_padding(std::string_view text) {
  if (text.empty()) return 0;
  if (is_ascii(text.back())) return text.back() == ' ' || text.back() == '\t';
  for (const size_t length : {2, 3}) {
    if (text.size() >= length && wide_space(text.substr(text.size() - length)) == length) {
      return length;
    }
  }
  return 0;
}

}  // namespace

RowReader::RowReader(std::string_view text, Dialect dialect)
    : text_(text),
      dialect_(std::move(dialect)),
      other_delimiter_(dialect_.delimiter == ' ' ? '\t' : dialect_.delimiter) {}

bool RowReader::next() {
  if (position_ >= text_.size()) return false;
  start_ = position_;
  first_line_ = line_;
  misquoted_ = cut_ = false;
  values_.clear();
  if (!skip_comment()) {
    const auto in_line = [&] { return position_ < text_.size() && text_[position_] != '\n'; };
    position_ = after_padding(position_);
    while (true) {
      const bool is_last = std::ssize(values_) + 1 == dialect_.most_values;
      if (!is_last && in_line() && text_[position_] == dialect_.quote) {
        read_quoted();
      } else {
        read_plain(position_, is_last);
      }
      if (!in_line()) break;
      position_ = after_padding(position_ + 1);
      if (dialect_.delimiter == ' ' && !in_line()) break;
    }
  }
  ++position_;
  ++line_;
  return true;
}

std::string_view RowReader::text() const {
  return text_.substr(start_, position_ - 1 - start_);
}

bool RowReader::is_blank() const {
  return std::ranges::all_of(values_, [](const TextValue& value) { return value.text.empty(); });
}

void RowReader::append(const TextValue& value, std::string& out) const {
  if (!value.has_doubled_quotes) {
    out += value.text;
    return;
  }
  for (size_t i = 0; i < value.text.size(); ++i) {
    out += value.text[i];
    i += value.text[i] == dialect_.quote;
  }
}

bool RowReader::skip_comment() {
  const auto rest = text_.substr(std::min(text_.find_first_not_of(" \t", position_), text_.size()));
  const auto starts = [&](const std::string& marker) { return rest.starts_with(marker); };
  if (std::ranges::none_of(dialect_.markers, starts)) return false;
  position_ = std::min(text_.find('\n', position_), text_.size());
  return true;
}

void RowReader::read_quoted() {
  const char quote = *dialect_.quote;
  const size_t first = position_ + 1;
  const auto reach = text_.substr(first, dialect_.most_quoted_bytes);
  size_t length = reach.find(quote);
  bool doubled = false;
  while (length < reach.size() && text_.substr(first + length + 1).starts_with(quote)) {
    doubled = true;
    length = reach.find(quote, length + 2);
  }
  if (length >= reach.size()) {
    misquoted_ = true;
    cut_ |= std::ssize(reach) < dialect_.most_quoted_bytes;
    return read_plain(first, false);
  }
  size_t end = after_padding(first + length + 1);
  if (end < text_.size() && text_[end] != '\n' && !separates(text_[end])) {
    if (!separates(text_[end - 1])) {
      misquoted_ = true;
      const bool spans_lines = reach.substr(0, length).find('\n') != std::string_view::npos;
      return read_plain(spans_lines ? first : end, false);
    }
    --end;  // The padding was the delimiter.
  }
  values_.push_back({reach.substr(0, length), doubled});
  line_ += std::ranges::count(values_.back().text, '\n');
  position_ = end;
}

void RowReader::read_plain(size_t end, bool to_line_end) {
  while (end < text_.size() && text_[end] != '\n' && (to_line_end || !separates(text_[end]))) ++end;
  auto value = text_.substr(position_, end - position_);
  while (const size_t padding = final_padding(value)) value.remove_suffix(padding);
  values_.push_back({value});
  position_ = end;
}

size_t RowReader::after_padding(size_t position) const {
  while (position < text_.size()) {
    const char c = text_[position];
    if (c == ' ' || (c == '\t' && dialect_.delimiter != '\t')) {
      ++position;
    } else if (!is_ascii(c) && wide_space(text_.substr(position))) {
      position += wide_space(text_.substr(position));
    } else {
      break;
    }
  }
  return position;
}

std::vector<TextRow> first_rows(std::string_view text, const Dialect& dialect, size_t fewest,
                                size_t most, size_t enough_bytes) {
  std::vector<TextRow> rows;
  size_t bytes = 0;
  for (RowReader reader(text, dialect); rows.size() < most && reader.next();) {
    if (reader.is_blank()) continue;
    if (rows.size() >= fewest && bytes > enough_bytes) break;
    bytes += reader.text().size();
    auto& values = rows.emplace_back(TextRow{reader.line(), reader.is_misquoted(), {}}).values;
    for (const TextValue& value : reader.values()) reader.append(value, values.emplace_back());
  }
  return rows;
}

size_t whole_rows(std::string_view text, const Dialect& dialect) {
  if (!dialect.quote || text.find(*dialect.quote) == std::string_view::npos) return text.size();
  for (RowReader reader(text, dialect); reader.next();) {
    if (reader.is_cut()) return reader.start();
  }
  return text.size();
}

}  // namespace stoker
