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

}  // namespace
}  // namespace stoker::store
