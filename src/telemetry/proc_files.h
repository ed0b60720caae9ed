// The small text files of /proc and /sys.
#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace stoker::telemetry {

// Empty where the file is missing, as it is once its process has ended.
inline std::string read_text(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return std::move(text).str();
}

// The number on the line that starts with `key`, or with no key the first in the text.
inline std::optional<double> number_after(const std::string& text, const std::string& key = "") {
  const std::size_t line = ("\n" + text).find("\n" + key);
  double number = 0;
  if (line == std::string::npos) return std::nullopt;
  if (!(std::istringstream(text.substr(line + key.size(), 64)) >> number)) return std::nullopt;
  return number;
}

}  // namespace stoker::telemetry
