#pragma once

#include <string>
#include <string_view>

namespace stoker::store {

// What a manifest's "crc32" must be: zlib's checksum of its bytes, with zeros in that field, as
// eight hex digits.
std::string manifest_checksum(std::string_view text);

}  // namespace stoker::store
