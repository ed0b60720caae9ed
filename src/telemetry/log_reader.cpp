#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "stoker/error.h"
#include "stoker/telemetry_log.h"
#include "telemetry/log_values.h"

namespace stoker::telemetry {
namespace {

constexpr std::size_t kMostDevices = 512;
constexpr std::size_t kMostWords = 32;  // in a column of one series; there are 16 P-states
constexpr std::size_t kMostMessages = 256;
constexpr std::size_t kLongestRemark = 200;

void remark(std::vector<Remark>& remarks, std::size_t most, std::string_view text,
            std::int64_t line, std::size_t row = 0) {
  text = excerpt(text, kLongestRemark);
  const auto found = std::ranges::find(remarks, text, &Remark::text);
  if (found != remarks.end()) {
    found->last_line = line;
  } else if (remarks.size() < most) {
    remarks.push_back({std::string(text), line, line, row});
  }
}

// No value has four words, but for an excuse in brackets.
bool is_prose(std::string_view cell) {
  return !cell.starts_with('[') && std::ranges::count(cell, ' ') >= 3;
}

// From the first word that may be nvidia-smi's own, or empty. Scripts add times, to a line or in a
// line of their own, and these must not crowd out the messages by making each one new.
std::string_view message_in(std::string_view line) {
  constexpr std::array kWords{"Unable to",  "No devices", "Failed to", "Driver/library",
                              "NVIDIA-SMI", "nvidia-smi", "not found"};
  std::size_t start = line.size();
  for (const char* word : kWords) start = std::min(start, line.find(word));
  return trimmed(line.substr(start));
}

}  // namespace

LogReader::LogReader(LogLayout layout) : layout_(std::move(layout)) {
  std::vector<std::size_t> columns = layout_.value_columns;
  columns.push_back(layout_.time_column.value_or(0));
  columns.push_back(layout_.device_column.value_or(0));
  if (std::ranges::max(columns) >= layout_.names.size()) {
    throw InputError(concat("the layout uses column ", std::ranges::max(columns), ", but names ",
                            layout_.names.size(), " columns"));
  }
}

void LogReader::feed(std::string_view lines) {
  while (!lines.empty()) {
    const std::size_t end = std::min(lines.find('\n'), lines.size());
    ++line_number_;
    try {
      read_line(lines.substr(0, end));
    } catch (const InputError& error) {
      throw InputError(concat("line ", line_number_, ": ", error.what()));
    }
    lines.remove_prefix(std::min(end + 1, lines.size()));
  }
}

Log LogReader::finish() {
  for (std::size_t series = 0; series < last_lines_.size(); ++series) {
    split(last_lines_[series]);
    cells_.resize(layout_.names.size());
    log_.texts[series].last_cells.assign(cells_.begin(), cells_.end());
  }
  last_lines_.clear();
  return std::exchange(log_, {});
}

void LogReader::read_line(std::string_view line) {
  if (line.starts_with('#')) {
    log_.last_comment = line;
    return;
  }
  split(line);
  if (std::ranges::all_of(cells_, &std::string_view::empty)) return;
  const std::string_view message = is_prose(cells_.back()) ? message_in(line) : "";
  if (!message.empty()) remark(log_.messages, kMostMessages, message, line_number_);
  if (!message.empty() || (cells_.size() == 1 && is_prose(cells_.front()))) {
    if (layout_.header.empty() || log_.headers > 0) skip();
    return;
  }
  if (!layout_.header.empty()) {
    if (cells_.front() == layout_.header) {
      const auto count = std::min(cells_.size(), layout_.names.size());
      if (!std::equal(cells_.data(), cells_.data() + count, layout_.names.data())) {
        throw InputError("the columns change here; keep each set of columns in a file of its own");
      }
      ++log_.headers;
      return;
    }
    if (log_.headers == 0) return;  // a title, or the command that made the log
  }
  while (cells_.size() > layout_.names.size() && cells_.back().empty()) cells_.pop_back();
  if (cells_.size() != layout_.names.size()) {
    skip();
    return;
  }

  row_.clear();
  for (const std::size_t column : layout_.value_columns) row_.push_back(value_at(column));
  const double time = layout_.time_column ? parse_time(cells_[*layout_.time_column]) : NAN;
  const std::size_t series = series_of(layout_.device_column ? cells_[*layout_.device_column] : "");
  log_.series[series].append(time, row_);
  last_lines_[series] = line;
  keep_words(series);
}

void LogReader::skip() {
  if (log_.skipped++ == 0) log_.first_skipped = line_number_;
}

void LogReader::keep_words(std::size_t series) {
  LogText& text = log_.texts[series];
  const std::size_t row = log_.series[series].time.size() - 1;
  text.last_line = line_number_;
  for (std::size_t column = 0; column < cells_.size(); ++column) {
    const std::string_view cell = cells_[column];
    if (cell.empty() || cell.front() == '-' || (cell.front() >= '0' && cell.front() <= '9'))
      continue;
    remark(text.words[column], kMostWords, cell, line_number_, row);
  }
}

void LogReader::split(std::string_view line) {
  cells_.clear();
  std::size_t begin = 0;
  bool quoted = false;
  for (std::size_t i = 0; i <= line.size(); ++i) {
    if (i == line.size() || (line[i] == layout_.delimiter && !quoted)) {
      cells_.push_back(trimmed(line.substr(begin, i - begin)));
      begin = i + 1;
    } else if (line[i] == '"') {
      quoted = !quoted;
    }
  }
}

float LogReader::value_at(std::size_t column) const {
  if (cells_[column].empty()) return kUnknown;
  try {
    return static_cast<float>(parse_value(cells_[column]).value_or(kUnknown));
  } catch (const InputError& error) {
    throw InputError(concat("in ", layout_.names[column], ", ", error.what()));
  }
}

std::size_t LogReader::series_of(std::string_view device) {
  const auto found = std::ranges::find(log_.series, device, &Series::device);
  if (found != log_.series.end()) return static_cast<std::size_t>(found - log_.series.begin());
  if (log_.series.size() == kMostDevices) {
    throw InputError(
        concat("more than ", kMostDevices, " devices; are the columns named rightly?"));
  }
  log_.series.push_back({std::string(device), {}, {}});
  log_.texts.push_back({line_number_, line_number_, {}, {}});
  log_.texts.back().words.resize(layout_.names.size());
  last_lines_.emplace_back();
  return log_.series.size() - 1;
}

}  // namespace stoker::telemetry
