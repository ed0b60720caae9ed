#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <random>
#include <vector>

#include "core/simd_widths.h"
#include "kernels/cpu/copy_rows.h"
#include "stoker/error.h"
#include "stoker/table.h"

namespace stoker {
namespace {

using Bytes = std::vector<std::byte>;
constexpr int64_t kRows = 300;

Bytes gathered(const TableView& table, std::span<const int64_t> ids, Encoding encoding,
               bool steps) {
  Bytes out(ids.size() * row_bytes(encoding, table.width));
  steps ? gather(Stream{}, table, ids, {out.data(), encoding})
        : gather(table, ids, {out.data(), encoding}, 3);
  return out;
}

// Checks the CPU, the GPU's steps and the disk, with and without a cache, against each other.
void expect_all_tiers_give(const Bytes& expected, TableView table, std::span<const int64_t> ids,
                           Encoding encoding) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  std::fwrite("head", 1, 4, file.get());
  std::fwrite(table.data, table.stride, kRows, file.get());
  std::fflush(file.get());

  std::vector<uint16_t> visits(kRows);
  for (int64_t id = 0; id < kRows; ++id) visits[id] = id * id % 11;
  std::vector<int64_t> hot(kRows / 3);
  std::vector<CacheWord> index(ceil_div(kRows, 32));
  choose_cached_rows(visits, hot, index);
  const Bytes cache = gathered(table, hot, table.encoding, false);

  for (const bool cached : {false, true}) {
    table.cache_index = cached ? index.data() : nullptr;
    table.cache = cached ? cache.data() : nullptr;
    TableView on_disk = table;
    on_disk.data = nullptr;
    on_disk.file = fileno(file.get());
    on_disk.file_offset = 4;
    EXPECT_EQ(gathered(table, ids, encoding, false), expected);
    EXPECT_EQ(gathered(table, ids, encoding, true), expected);
    EXPECT_EQ(gathered(on_disk, ids, encoding, false), expected);
  }
}

std::vector<int64_t> random_ids(std::mt19937_64& random) {
  std::vector<int64_t> ids(1 + random() % 200);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % kRows);
  ids.push_back(kRows - 1);
  return ids;
}

TEST(GatherThreads, CopiesBytesOfAnyWidthAndAlignment) {
  std::mt19937_64 random(0);
  for (const int64_t width : {1, 2, 4, 7, 8, 16, 400, 5000}) {
    for (const int64_t padding : {0, 3}) {
      Bytes memory(kRows * (width + padding) + padding);
      for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
      const TableView table{kRows, width, Encoding::kBytes, width + padding,
                            memory.data() + padding};
      const auto ids = random_ids(random);
      Bytes expected;
      for (const int64_t id : ids) {
        const std::byte* const row = table.data + id * table.stride;
        expected.insert(expected.end(), row, row + width);
      }
      expect_all_tiers_give(expected, table, ids, Encoding::kBytes);
    }
  }
}

TEST(GatherThreads, CopiesLongListsOfWordsAndRefusesAnIdAnywhere) {
  std::vector<int64_t> words(kRows), ids(5000);
  for (int64_t id = 0; id < kRows; ++id) words[id] = -id * id;
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = i * 7 % kRows;
  const TableView table{kRows, 8, Encoding::kBytes, 8, std::as_bytes(std::span(words)).data()};
  std::vector<int64_t> out(ids.size());
  const Destination to{std::as_writable_bytes(std::span(out)).data(), Encoding::kBytes};
  gather(table, ids, to);
  for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(out[i], -ids[i] * ids[i]);
  for (const size_t place : {0, 255, 256, 2047, 2048, 4999}) {
    for (const int64_t wrong : {int64_t{-1}, kRows}) {
      std::vector<int64_t> damaged = ids;
      damaged[place] = wrong;
      EXPECT_THROW(gather(table, damaged, to), InputError) << place;
    }
  }
}

TEST(Gather, StreamsRowsAndLeavesThoseThatAreSkipped) {
  std::mt19937_64 random(0);
  for (const int64_t width : {16, 400, 5000, 16384, 16400}) {
    for (const uint64_t one_skipped_in : {2, 100}) {
      Bytes memory(kRows * width);
      for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
      std::vector<const std::byte*> rows(1500 / (1 + width / 1000));
      Bytes out(rows.size() * width, std::byte{7});
      Bytes expected = out;
      for (size_t i = 0; i < rows.size(); ++i) {
        if (random() % one_skipped_in == 0) continue;
        rows[i] = &memory[random() % kRows * width];
        std::copy_n(rows[i], width, &expected[i * width]);
      }
      const TableView table{kRows, width, Encoding::kBytes, width, memory.data()};
      copy_rows(table, rows, {out.data(), Encoding::kBytes}, true);
      EXPECT_EQ(out, expected);
    }
  }
}

TEST(Gather, WidensWhatWasEncoded) {
  at_each_simd_width([&] {
    std::mt19937_64 random(0);
    for (const Encoding encoding : {Encoding::kFloat16, Encoding::kBFloat16, Encoding::kInt8}) {
      for (const int64_t width : {1, 5, 32}) {
        // Whole numbers up to 127, which all three hold exactly.
        std::vector<float> values(kRows * width);
        for (float& value : values) value = static_cast<float>(random() % 255) - 127;
        for (int64_t row = 0; row < kRows; ++row) values[row * width] = -127;
        Bytes stored(kRows * row_bytes(encoding, width));
        ASSERT_EQ(encode_rows(values, width, {stored.data(), encoding}), -1);

        const auto ids = random_ids(random);
        Bytes expected;
        for (const int64_t id : ids) {
          const auto row = std::as_bytes(std::span(values).subspan(id * width, width));
          expected.insert(expected.end(), row.begin(), row.end());
        }
        const TableView table{kRows, width, encoding, row_bytes(encoding, width), stored.data()};
        expect_all_tiers_give(expected, table, ids, Encoding::kFloat32);
      }
    }
  });
}

TEST(Cache, HoldsTheMostVisitedRows) {
  const std::vector<uint16_t> visits{1, 9, 0, 5, 5, 65535, 5};
  std::vector<int64_t> ids(4);
  std::vector<CacheWord> index(1);
  choose_cached_rows(visits, ids, index);
  EXPECT_EQ(ids, (std::vector<int64_t>{1, 3, 4, 5}));
  EXPECT_EQ(index[0].cached, 0b111010U);
}

}  // namespace
}  // namespace stoker
