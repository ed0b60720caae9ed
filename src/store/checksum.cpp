#include "store/checksum.h"

#include <array>
#include <cstdint>

namespace stoker::store {
namespace {

constexpr std::string_view kField = R"("crc32": ")";
constexpr std::string_view kDigits = "0123456789abcdef";
constexpr std::string_view kBlank = "00000000";

constexpr std::array<uint32_t, 256> kRemainders = [] {
  std::array<uint32_t, 256> remainders{};
  for (uint32_t byte = 0; byte < remainders.size(); ++byte) {
    uint32_t rest = byte;
    for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ (rest & 1 ? 0xedb88320 : 0);
    remainders[byte] = rest;
  }
  return remainders;
}();

uint32_t crc32(std::string_view bytes, uint32_t before = 0) {
  uint32_t rest = ~before;
  for (const char byte : bytes) rest = (rest >> 8) ^ kRemainders[static_cast<uint8_t>(rest ^ byte)];
  return ~rest;
}

}  // namespace

std::string manifest_checksum(std::string_view text) {
  const size_t field = text.find(kField);
  const size_t at = field + kField.size();
  const bool found = field != text.npos && at + kBlank.size() <= text.size();
  uint32_t sum =
      found ? crc32(text.substr(at + kBlank.size()), crc32(kBlank, crc32(text.substr(0, at))))
            : crc32(text);
  std::string digits(kBlank);
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit, sum >>= 4) {
    *digit = kDigits[sum & 15];
  }
  return digits;
}

}  // namespace stoker::store
