// Splits delimited text into rows of values. It is the one place that knows what a quote means.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

struct Dialect {
  char delimiter = ',';              // A space stands for any run of spaces and tabs.
  std::optional<char> quote;         // It is special only at the start of a value.
  std::vector<std::string> markers;  // Each starts a comment line.
  int64_t most_values = 0;           // If not 0, the last of so many is the rest of the line.
  int64_t most_quoted_bytes = 0;     // A quote that is open for longer never closes.
};

struct TextValue {
  std::string_view text;  // Without its quotes, or the padding outside them.
  bool has_doubled_quotes = false;
};

// Reads UTF-8 text, which it does not own, whose lines end in '\n'.
class RowReader {
 public:
  RowReader(std::string_view text, Dialect dialect);

  // Moves to the next row, comment or blank line, if there is one.
  bool next();

  int64_t line() const { return first_line_; }  // From 0.
  int64_t extra_lines() const { return line_ - first_line_ - 1; }
  size_t start() const { return start_; }
  std::string_view text() const;
  std::span<const TextValue> values() const { return values_; }  // None in a comment.

  bool is_comment() const { return values_.empty(); }
  bool is_blank() const;
  // A quote did not close at the end of a value, so it was read as plain text.
  bool is_misquoted() const { return misquoted_; }
  // That quote was still open at the end of the text, and more text might close it.
  bool is_cut() const { return cut_; }

  // Appends what a value stands for.
  void append(const TextValue& value, std::string& out) const;

 private:
  bool skip_comment();
  void read_quoted();
  void read_plain(size_t end, bool to_line_end);  // The value runs at least to `end`.
  bool separates(char c) const { return c == dialect_.delimiter || c == other_delimiter_; }
  size_t after_padding(size_t position) const;

  std::string_view text_;
  Dialect dialect_;
  char other_delimiter_;
  std::vector<TextValue> values_;
  size_t start_ = 0;
  size_t position_ = 0;
  int64_t first_line_ = 0;
  int64_t line_ = 0;
  bool misquoted_ = false;
  bool cut_ = false;
};

struct TextRow {
  int64_t line;
  bool is_misquoted;
  std::vector<std::string> values;
};

// The first rows that hold a value: `most` of them, or `fewest` once past `enough_bytes`.
std::vector<TextRow> first_rows(std::string_view text, const Dialect& dialect, size_t fewest,
                                size_t most, size_t enough_bytes);

// How much of the text is rows that no later text could continue.
size_t whole_rows(std::string_view text, const Dialect& dialect);

}  // namespace stoker
