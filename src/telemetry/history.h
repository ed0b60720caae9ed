#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <vector>

#include "stoker/telemetry.h"

namespace stoker::telemetry {

// The newest `capacity` rows of readings: one for each GPU, GPU instance and the host.
class History {
 public:
  explicit History(std::size_t capacity) : capacity_(capacity) {}

  void add(const Snapshot& snapshot);
  std::vector<Series> by_device() const;
  std::string drain_rows(std::size_t metrics);

 private:
  struct Row {
    double time;
    std::string device;
    Values values;
  };

  std::size_t capacity_;
  std::deque<Row> rows_;
};

}  // namespace stoker::telemetry
