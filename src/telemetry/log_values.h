// The cells of a log.
#pragma once

#include <cstddef>
#include <string_view>

namespace stoker::telemetry {

// Without the spaces and quotes around it.
std::string_view trimmed(std::string_view cell);

// About the first `length` bytes, not cut inside a UTF-8 character.
std::string_view excerpt(std::string_view text, std::size_t length = 40);

// Seconds since the epoch, from that number or from a local time that starts with its year, such as
// nvidia-smi's "2026/04/25 16:06:06.780". Throws InputError for any other text.
double parse_time(std::string_view text);

}  // namespace stoker::telemetry
