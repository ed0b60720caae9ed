#include <algorithm>
#include <cmath>
#include <utility>

#include "stoker/error.h"
#include "stoker/telemetry_log.h"
#include "telemetry/log_values.h"

namespace stoker::telemetry {
namespace {

constexpr std::size_t kMostDevices = 512;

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
  for (const std::string& line : std::exchange(last_lines_, {})) {
    split(line);
    cells_.resize(layout_.names.size());
    log_.last_cells.emplace_back(cells_.begin(), cells_.end());
  }
  return std::exchange(log_, {});
}

void LogReader::read_line(std::string_view line) {
  if (line.starts_with('#')) {
    log_.last_comment = line;
    return;
  }
  split(line);
  if (std::ranges::all_of(cells_, &std::string_view::empty)) return;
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
    if (log_.skipped++ == 0) log_.first_skipped = line_number_;
    return;
  }

  row_.clear();
  for (const std::size_t column : layout_.value_columns) row_.push_back(value_at(column));
  const double time = layout_.time_column ? parse_time(cells_[*layout_.time_column]) : NAN;
  const std::size_t series = series_of(layout_.device_column ? cells_[*layout_.device_column] : "");
  log_.series[series].append(time, row_);
  last_lines_[series] = line;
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
  last_lines_.emplace_back();
  return log_.series.size() - 1;
}

}  // namespace stoker::telemetry
