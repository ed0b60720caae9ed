#include "store/manifest.h"

#include <gtest/gtest.h>

#include "store/checksum.h"

namespace stoker::store {
namespace {

constexpr std::string_view kText = R"({"format": "stoker-graph", "version": 1, "crc32": "00000000",
"node_sets": [{"name": "n\udc80\ud83d\ude00", "num_nodes": 3, "attributes": {
  "x": {"file": "0-x.npy", "dtype": "uint8", "shape": [3, 12], "crc32": "",
        "narrowed": {"encoding": "int8", "dtype": "float32", "row_shape": [2, 3]}}},
  "schema": {"x": {"role": "time", "kind": "date"}}}],
"edge_sets": [{"source": "n\udc80\ud83d\ude00", "relation": "", "target": "n\udc80\ud83d\ude00",
  "offsets": {"file": "1-o.npy", "dtype": "int64", "shape": [4], "crc32": ""},
  "neighbors": {"file": "2-n.npy", "dtype": "int32", "shape": [9], "crc32": ""}}]})";

constexpr std::string_view kPart = R"({"format": "stoker-graph", "version": 2, "crc32": "00000000",
"part": {"index": 1, "count": 2, "identity": ""},
"node_sets": [{"name": "n", "num_nodes": 9, "attributes": {
  "x": {"file": "0-x.npy", "dtype": "uint8", "shape": [5, 12], "crc32": "", "whole_crc32": "",
    "ordered": {"rows": {"file": "1-r.npy", "dtype": "uint8", "shape": [5, 12], "crc32": ""},
      "positions": {"file": "2-p.npy", "dtype": "int32", "shape": [5], "crc32": ""}}}},
  "held": {"owners": {"file": "3-o.npy", "dtype": "uint8", "shape": [9], "crc32": ""},
    "rows": {"file": "4-r.npy", "dtype": "uint8", "shape": [2], "crc32": ""}, "num_rows": 5}}],
"edge_sets": [{"source": "n", "relation": "", "target": "n",
  "offsets": {"file": "5-o.npy", "dtype": "int64", "shape": [10], "crc32": ""},
  "neighbors": {"file": "6-n.npy", "dtype": "int32", "shape": [0], "crc32": ""},
  "held": {"offsets": {"file": "7-o.npy", "dtype": "int64", "shape": [10], "crc32": ""},
    "loops": {"file": "8-l.npy", "dtype": "int32", "shape": [9], "crc32": ""},
    "whole_edges": 7}}]})";

std::string sealed(std::string text) {
  const size_t blank = text.find("00000000");
  return blank == text.npos ? text : text.replace(blank, 8, manifest_checksum(text));
}

TEST(Manifest, ChecksumIsZlibs) {
  EXPECT_EQ(manifest_checksum("123456789"), "cbf43926");
}

TEST(Manifest, EveryCutIsRefused) {
  EXPECT_EQ(parse_manifest(sealed(std::string(kText))).node_sets[0].attributes["x"].role, "time");
  for (size_t size = 0; size < kText.size(); ++size) {
    EXPECT_THROW(parse_manifest(sealed(std::string(kText.substr(0, size)))), ManifestError);
  }
}

// The sanitizers watch the arithmetic.
TEST(Manifest, NoSizeCanBeChangedUnnoticed) {
  for (const std::string_view size : {"\"num_nodes\": 3", "[3", " 12", "[2", ", 3", "[4"}) {
    for (const char* other : {"0", "-1", "288230376151711743", "9223372036854775807", "1e999"}) {
      std::string text(kText);
      const size_t digits = size.find_first_of("0123456789");
      text.replace(text.find(size) + digits, size.size() - digits, other);
      EXPECT_THROW(parse_manifest(sealed(text)), ManifestError) << size << " as " << other;
    }
  }
}

TEST(Manifest, NoSizeOfAPartCanBeChangedUnnoticed) {
  EXPECT_EQ(parse_manifest(sealed(std::string(kPart))).part.value_or(Part()).index, 1);
  for (const std::string_view size :
       {"\"count\": 2", "\"num_nodes\": 9", "\"num_rows\": 5", "[5", " 12", "[9", "[2", "[10"}) {
    const size_t digits = size.find_first_of("0123456789");
    for (size_t at = kPart.find(size); at != kPart.npos; at = kPart.find(size, at + 1)) {
      for (const char* other : {"0", "-1", "288230376151711743", "9223372036854775807", "1e999"}) {
        std::string text(kPart);
        text.replace(at + digits, size.size() - digits, other);
        EXPECT_THROW(parse_manifest(sealed(text)), ManifestError) << at << " as " << other;
      }
    }
  }
}

}  // namespace
}  // namespace stoker::store
