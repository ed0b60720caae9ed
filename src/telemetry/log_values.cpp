#include "telemetry/log_values.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <ctime>

#include "stoker/error.h"
#include "stoker/telemetry_log.h"

namespace stoker::telemetry {
namespace {

using namespace std::string_view_literals;

constexpr double kLargestValue = 1e20;  // NVML counts in 64 bits
constexpr std::array kUnits{"%"sv, "MiB"sv, "W"sv, "MHz"sv, "C"sv, "x"sv, "KB/s"sv, "MB/s"sv};
constexpr std::array kUnknowns{"N/A"sv,           "-"sv,
                               "ERR!"sv,          "Unknown Error"sv,
                               "Not Supported"sv, "Function Not Found"sv,
                               "GPU is lost"sv,   "Insufficient Permissions"sv,
                               "Unknown"sv,       "GPU requires reset"sv,
                               "Not Available"sv, "Requested functionality has been deprecated"sv};

bool among(const auto& spellings, std::string_view text) {
  const auto same = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  return std::ranges::any_of(spellings, [&](std::string_view spelling) {
    return std::ranges::equal(spelling, text, same);
  });
}

// Removes a number from the front of `text`.
template <class Number, class... Format>
bool take(std::string_view& text, Number& number, Format... format) {
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, format...);
  if (error != std::errc{}) return false;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return true;
}

bool take_one_of(std::string_view& text, std::string_view separators) {
  if (text.empty() || separators.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

// mktime consults the time zone at every call, and a log stays in one hour for many rows.
double start_of_hour(int year, int month, int day, int hour) {
  thread_local std::array<int, 4> last{};
  thread_local double start = 0;
  if (const std::array wanted{year, month, day, hour}; wanted != last) {
    std::tm parts{};
    parts.tm_year = year - 1900;
    parts.tm_mon = month - 1;
    parts.tm_mday = day;
    parts.tm_hour = hour;
    parts.tm_isdst = -1;
    start = static_cast<double>(std::mktime(&parts));
    last = wanted;
  }
  return start;
}

}  // namespace

std::string_view excerpt(std::string_view text, std::size_t length) {
  while (length < text.size() && (text[length] & 0xC0) == 0x80) ++length;
  return text.substr(0, length);
}

std::string_view trimmed(std::string_view cell) {
  const auto is_padding = [](char c) { return c == ' ' || c == '"' || c == '\t' || c == '\r'; };
  while (!cell.empty() && is_padding(cell.front())) cell.remove_prefix(1);
  while (!cell.empty() && is_padding(cell.back())) cell.remove_suffix(1);
  return cell;
}

std::optional<double> parse_value(std::string_view text) {
  text = trimmed(text);
  if (text.empty() || text.front() == '[') return std::nullopt;  // brackets hold an excuse
  std::string_view rest = text;
  if (text.starts_with("0x")) {
    rest.remove_prefix(2);
    if (std::uint64_t mask = 0; take(rest, mask, 16) && rest.empty()) return mask;
  } else {
    take_one_of(rest, "Pp");
    if (double number = 0; take(rest, number) && std::abs(number) < kLargestValue) {
      if (rest.empty() || among(kUnits, trimmed(rest))) return number;
    }
  }
  if (among(kUnknowns, text)) return std::nullopt;
  if (among(std::array{"Active"sv}, text)) return 1;
  if (among(std::array{"Not Active"sv}, text)) return 0;
  throw InputError(concat("'", excerpt(text), "' is not a number as nvidia-smi writes them"));
}

double parse_time(std::string_view text) {
  constexpr double kYear2001 = 1e9;  // smaller numbers are a spreadsheet's days
  constexpr double kYear5000 = 1e11;
  std::string_view rest = text;
  double seconds = 0;
  if (take(rest, seconds) && rest.empty() && seconds > kYear2001 && seconds < kYear5000) {
    return seconds;
  }
  rest = text;
  int year = 0, month = 0, day = 0, hour = 0, minute = 0;
  const auto part = [&](int& number, int low, int high, std::string_view separators) {
    return take(rest, number) && number >= low && number <= high && take_one_of(rest, separators);
  };
  if (part(year, 1970, 4999, "/-") && part(month, 1, 12, "/-") && part(day, 1, 31, " T") &&
      part(hour, 0, 23, ":") && part(minute, 0, 59, ":") && take(rest, seconds) && rest.empty() &&
      seconds >= 0 && seconds < 61) {
    return start_of_hour(year, month, day, hour) + 60.0 * minute + seconds;
  }
  throw InputError(concat("'", excerpt(text), "' is not a time like 2026/04/25 16:06:06.780"));
}

}  // namespace stoker::telemetry
