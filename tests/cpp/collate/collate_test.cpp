#include "collate/collate.h"

#include <gtest/gtest.h>

#include <array>

namespace stoker {
namespace {

using Numbers = std::vector<int64_t>;

TEST(Collate, EachRowOfAnEdgeListHasItsOwnShiftWhateverItsStrides) {
  const std::vector<int32_t> by_row = {0, 1, 1, 0};
  const std::vector<int32_t> by_edge = {0, 2, 1, 3, 2, 4};
  Numbers joined(10);
  Numbers offsets(4);
  Numbers shifts(6);
  concatenate({.pieces = {piece_of(by_row.data(), Numbers{2, 2}, Numbers{2, 1}, 1, 4).value(),
                          piece_of(nullptr, Numbers{2, 0}, Numbers{0, 1}, 1, 4).value(),
                          piece_of(by_edge.data(), Numbers{2, 3}, Numbers{1, 2}, 1, 4).value()},
               .runs = 2,
               .unit_bytes = 4,
               .shift = Shift::kInt32ToInt64,
               .steps = {2, 10, 1, 20, 3, 30},
               .width = 2,
               .joined = reinterpret_cast<std::byte*>(joined.data()),
               .offsets = offsets.data(),
               .shifts = shifts.data()});
  EXPECT_EQ(joined, (Numbers{0, 1, 3, 4, 5, 1, 0, 32, 33, 34}));
  EXPECT_EQ(offsets, (Numbers{0, 2, 2, 5}));
  EXPECT_EQ(shifts, (Numbers{0, 0, 2, 10, 3, 30}));
}

TEST(Collate, ScatteredUnitsAndRangesOutsideAnArrayAreRefused) {
  const std::array<float, 6> values{};
  EXPECT_FALSE(piece_of(values.data(), Numbers{2, 3}, Numbers{1, 2}, 0, 4));
  const Piece whole = piece_of(values.data(), Numbers{2, 3}, Numbers{3, 1}, 0, 4).value();
  EXPECT_EQ(part_of(whole, 1, 2).value().data, whole.data + 12);
  EXPECT_FALSE(part_of(whole, 1, 3));
  EXPECT_FALSE(part_of(whole, -1, 1));
  EXPECT_FALSE(part_of(whole, 2, 1));
}

TEST(Collate, AGraphWithoutNodesOwnsNone) {
  Numbers owners(3);
  Numbers offsets(4);
  assign({{2, 0, 1}, owners.data(), offsets.data()});
  EXPECT_EQ(owners, (Numbers{0, 0, 2}));
  EXPECT_EQ(offsets, (Numbers{0, 2, 2, 3}));
}

}  // namespace
}  // namespace stoker
