#include "telemetry/history.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "stoker/error.h"

namespace stoker::telemetry {
namespace {

void append_number(std::string& text, double value, double steps_per_unit) {
  std::array<char, 64> digits{};
  const double rounded = std::round(value * steps_per_unit) / steps_per_unit;
  char* const begin = digits.data();
  text.append(begin,
              std::to_chars(begin, begin + digits.size(), rounded, std::chars_format::fixed).ptr);
}

}  // namespace

void Series::append(double when, std::span<const float> row) {
  columns.resize(row.size());
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (columns[i].empty()) {
      if (std::isnan(row[i])) continue;
      columns[i].assign(time.size(), kUnknown);
    }
    columns[i].push_back(row[i]);
  }
  time.push_back(when);
}

void History::add(const Snapshot& snapshot) {
  for (const Gpu& gpu : snapshot.gpus) {
    rows_.push_back({snapshot.time, std::to_string(gpu.index), gpu.values});
    std::set<int> instances;
    for (const MigDevice& mig : gpu.mig_devices) {
      const int instance = mig.gpu_instance.value_or(mig.index);
      if (instances.insert(instance).second) {
        rows_.push_back({snapshot.time, concat(gpu.index, ":", instance), mig.values});
      }
    }
  }
  rows_.push_back({snapshot.time, "host", snapshot.host.values});
  while (rows_.size() > capacity_) rows_.pop_front();
}

std::vector<Series> History::by_device() const {
  std::vector<Series> all;
  for (const Row& row : rows_) {
    auto series = std::ranges::find(all, row.device, &Series::device);
    if (series == all.end()) series = all.insert(all.end(), Series{row.device, {}, {}});
    series->append(row.time, row.values.row());
  }
  return all;
}

std::string History::drain_rows(std::size_t metrics) {
  std::string text;
  for (const Row& row : rows_) {
    append_number(text, row.time, 1000);
    text += ',';
    text += row.device;
    for (const float value : row.values.row().first(std::min(metrics, kMetricNames.size()))) {
      text += ',';
      if (std::isfinite(value)) append_number(text, value, 100);
    }
    text += '\n';
  }
  rows_.clear();
  return text;
}

}  // namespace stoker::telemetry
