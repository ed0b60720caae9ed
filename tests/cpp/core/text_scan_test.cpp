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

}  // namespace
}  // namespace stoker
