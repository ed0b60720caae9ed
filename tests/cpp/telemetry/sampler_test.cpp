#include <gtest/gtest.h>
#include <unistd.h>

#include <random>
#include <thread>

#include "stoker/error.h"
#include "stoker/telemetry.h"
#include "stoker/telemetry_log.h"

namespace stoker::telemetry {
namespace {

TEST(SamplerThreads, TheHistoryIsBoundedWhileOthersReadIt) {
  Sampler sampler({.interval = 0.01, .capacity = 3});
  sampler.follow(getpid());
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) sampler.history();
  });
  const Snapshot snapshot = sampler.wait(5, 60).value_or(Snapshot{});
  sampler.stop();
  ASSERT_EQ(snapshot.host.job.size(), 1);
  std::size_t rows = 0;
  for (const Series& series : sampler.history()) rows += series.time.size();
  EXPECT_EQ(rows, 3);
  EXPECT_FALSE(sampler.drain_rows().empty());
  EXPECT_TRUE(sampler.history().empty());
}

TEST(Log, UnknownIsNeverZero) {
  for (const char* text : {"N/A", "[N/A]", "-", "[Not Supported]", "[Function Not Found]", "ERR!",
                           "Unknown Error", "[Requested functionality has been deprecated]", ""}) {
    EXPECT_FALSE(parse_value(text)) << text;
  }
  EXPECT_EQ(parse_value("0 %"), 0);
  EXPECT_EQ(parse_value("-2 C"), -2);
  EXPECT_EQ(parse_value("0x0000000000000088"), 0x88);
  EXPECT_THROW(parse_value("inf"), InputError);
}

TEST(Log, DamagedLinesLeaveEveryColumnAsLongAsItsTimes) {
  const std::string good = "2026/04/25 16:06:06.780, 1, 85 %, \"[N/A]\"\n";
  std::mt19937 random(1);
  LogReader reader({',', {"time", "index", "a", "b"}, "", 0, 1, {2, 3}});
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string line = good;
    line[random() % line.size()] = static_cast<char>(random());
    try {
      reader.feed(line.substr(0, line.size() - random() % 9));
    } catch (const InputError&) {
      ++refused;
    }
  }
  const Log log = reader.finish();
  EXPECT_GT(refused, 0);
  ASSERT_FALSE(log.series.empty());
  for (const Series& series : log.series) {
    for (const auto& column : series.columns) {
      EXPECT_TRUE(column.empty() || column.size() == series.time.size());
    }
  }
}

}  // namespace
}  // namespace stoker::telemetry
