#include "core/text_rows.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "core/text_cells.h"

namespace stoker {
namespace {

using Values = std::vector<std::string>;

Dialect dialect(char delimiter, int64_t most_values = 0) {
  return {delimiter, '"', {"#"}, most_values, 16};
}

Values values_of(std::string_view text, const Dialect& dialect) {
  return first_rows(text, dialect, 1, 1, 0).at(0).values;
}

TEST(TextRows, TrimsOnlyOutsideQuotes) {
  EXPECT_EQ(values_of(" a b\t,  \" c,\"\"\n\" ,\u00a0d\u3000,\n", dialect(',')),
            (Values{"a b", " c,\"\n", "d", ""}));
  EXPECT_EQ(values_of("\t\"a  b\" \t5\" c \n", dialect(' ')), (Values{"a  b", "5\"", "c"}));
  EXPECT_EQ(values_of("a\t\t\"\"\n", dialect('\t')), (Values{"a", "", ""}));
}

TEST(TextRows, GivesTheRestOfTheLineAsTheLastValue) {
  EXPECT_EQ(values_of("1 2 {'a': 1, \"b\": 2}\n", dialect(' ', 3)),
            (Values{"1", "2", "{'a': 1, \"b\": 2}"}));
}

TEST(TextRows, WaitsOnlySoLongForAQuoteToClose) {
  EXPECT_EQ(whole_rows("1,2\n3,\"a\nb\n", dialect(',')), 4u);
  const std::string long_open = "1,\"a\n" + std::string(20, 'b') + "\n";
  EXPECT_EQ(whole_rows(long_open, dialect(',')), long_open.size());
}

TEST(TextCells, AccountsForEveryLine) {
  const TextCells cells("# c\n1,\"x\ny\"\n\na,b\n2\n\"3\"4,5\n6,,\n", dialect(','),
                        {2, {"a", "b"}, false});
  EXPECT_EQ(cells.csv(std::vector<int64_t>{1, 0}, ','), "\"x\ny\",\"1\"\n\"\",\"6\"\n");
  EXPECT_EQ(cells.line(1), 7);
  const LeftOut& left_out = cells.left_out();
  EXPECT_EQ(left_out.comments, Values{"# c"});
  EXPECT_EQ(left_out.headers, 1);
  EXPECT_EQ(left_out.extra_lines, 1);
  EXPECT_EQ(left_out.ragged.first_line, 5);
  EXPECT_EQ(left_out.misquoted.first_line, 6);
}

TEST(TextCells, KnowsAColumnOfPlainIntegers) {
  const TextCells cells("0,1,1,1,1\n10,07,,-1,9999999999999999999\n", dialect(','), {5, {}, false});
  for (int column = 0; column < 5; ++column) EXPECT_EQ(cells.holds_integers(column), column == 0);
}

TEST(TextRows, CoversEveryLineOfAnyTextOnce) {
  const Values parts = {"a", ",", " ", "\t", "\"", "\"\"", "\n", "#", "\u00a0", "\u2003", "\xe2"};
  std::mt19937 random(0);
  for (int trial = 0; trial < 20000; ++trial) {
    std::string text;
    for (int n = random() % 24; n > 0; --n) text += parts[random() % parts.size()];
    text += '\n';
    std::string seen;
    for (RowReader reader(text, dialect(", \t"[trial % 3], trial % 4)); reader.next();) {
      ASSERT_EQ(reader.line(), std::ranges::count(seen, '\n')) << text;
      seen.append(reader.text()) += '\n';
    }
    ASSERT_EQ(seen, text);
  }
}

}  // namespace
}  // namespace stoker
