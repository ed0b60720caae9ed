// Reads the rows of a recording, or of an `nvidia-smi --query-gpu` log.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/telemetry.h"

namespace stoker::telemetry {

// The number in one of nvidia-smi's values: "85 %", "16x", "P2", "0x0004" or "Not Active". Nothing
// for its many spellings of unknown. Throws InputError for any other text.
std::optional<double> parse_value(std::string_view text);

struct LogLayout {
  char delimiter = ',';
  std::vector<std::string> names;  // of every column
  std::string header;              // the first cell of a header line, which may come again
  std::optional<std::size_t> time_column;
  std::optional<std::size_t> device_column;  // without one, all rows form one series
  std::vector<std::size_t> value_columns;
};

// Text that is no number, with the first and the last line that hold it. Lines count from 1.
struct Remark {
  std::string text;
  std::int64_t first_line = 0;
  std::int64_t last_line = 0;
  std::size_t first_row = 0;  // of its series, if it is in a row
};

// What the rows of one series say beside their numbers.
struct LogText {
  std::int64_t first_line = 0;
  std::int64_t last_line = 0;
  std::vector<std::string> last_cells;
  std::vector<std::vector<Remark>> words;  // by column, such as "P2" and "[GPU is lost]"
};

struct Log {
  std::vector<Series> series;    // their columns are the layout's value_columns; time may be NaN
  std::vector<LogText> texts;    // by series
  std::vector<Remark> messages;  // the prose in which nvidia-smi reports a failure
  std::string last_comment;      // the last line that starts with '#'
  std::int64_t headers = 0;
  std::int64_t skipped = 0;        // lines with another number of cells than the layout has
  std::int64_t first_skipped = 0;  // a line number, from 1
};

// Takes a log in pieces, so that its text is never in memory all at once.
class LogReader {
 public:
  explicit LogReader(LogLayout layout);

  // `lines` must end at the end of a line. Throws InputError at a value that it cannot read.
  void feed(std::string_view lines);

  Log finish();

 private:
  void read_line(std::string_view line);
  void split(std::string_view line);
  void skip();
  void keep_words(std::size_t series);
  float value_at(std::size_t column) const;
  std::size_t series_of(std::string_view device);

  LogLayout layout_;
  Log log_;
  std::int64_t line_number_ = 0;
  std::vector<std::string> last_lines_;  // by series
  std::vector<std::string_view> cells_;
  std::vector<float> row_;
};

}  // namespace stoker::telemetry
