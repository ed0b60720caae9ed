#include "core/text_scan.h"

#include <gtest/gtest.h>

#include <string>

namespace stoker {
namespace {

TEST(TextScan, CountsLinesAcrossStretches) {
  std::string text;
  for (int i = 0; i < 1000; ++i) text += "\n\nab\n";
  EXPECT_EQ(count_lines(text), 3000);
  EXPECT_EQ(count_lines(std::string(999, '\n')), 999);
  EXPECT_EQ(count_lines(""), 0);
}

TEST(TextScan, AcceptsOnlyPlainIntegers) {
  for (const char* text : {"0\n", "10,0\n0,100\n"}) EXPECT_TRUE(only_integers(text, ',')) << text;
  for (const char* text : {"", "\n", "1", "01\n", "1,02\n", "1\n00\n", "1,\n", ",1\n", "1\n\n",
                           "-1\n", "1.5\n", "1, 2\n", "1;2\n", "\xb1\n"}) {
    EXPECT_FALSE(only_integers(text, ',')) << text;
  }
}

TEST(TextScan, ChecksTheWidthOfEveryLine) {
  EXPECT_TRUE(has_width("1,2\n3,4\n", ',', 2));
  EXPECT_FALSE(has_width("1\n2,3,4\n", ',', 2));
}

TEST(TextScan, FindsADelimiterThatMovedAtAnyAlignment) {
  for (const int64_t width : {int64_t{1}, int64_t{2}, int64_t{7}, kWidestScan}) {
    for (size_t digits = 0; digits < 17; ++digits) {
      const std::string line = std::string(digits, '1') + std::string(width - 1, ',') + "\n";
      const std::string text = std::string(line).append(line).append(line);
      EXPECT_TRUE(has_width(text, ',', width)) << text;
      EXPECT_FALSE(has_width(std::string(text).insert(line.size(), 256, ','), ',', width)) << text;
      for (size_t i = 0; i < text.size(); ++i) {
        std::string longer = std::string(text).insert(i, ",");
        EXPECT_FALSE(has_width(longer, ',', width)) << longer;
        if (width == 1 || i >= 2 * line.size()) continue;
        EXPECT_FALSE(has_width(longer.erase(longer.rfind(','), 1), ',', width)) << longer;
      }
    }
  }
}

}  // namespace
}  // namespace stoker
