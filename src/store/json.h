// JSON that anyone may have written. Whatever does not fit throws `ManifestError`, with its place.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stoker::store {

// Of lists and dicts, so that whatever walks the values in Python stays within its stack.
inline constexpr int kMostDepth = 100;

// A value and its place in a document, which it keeps alive.
class Json {
 public:
  // It takes whatever Python's `json` writes, and nothing that Python would read in another way.
  static Json parse(std::string_view text, std::string name);

  bool flag() const;
  int64_t count() const;
  const std::string& text() const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;
  std::vector<std::string> keys() const;

  // A key that must be there, one that may be absent, and one that may also be null.
  Json operator[](const std::string& key) const;
  std::optional<Json> find(const std::string& key) const;
  std::optional<Json> find_value(const std::string& key) const;

  // Whether this is a dict in which `key` has this text.
  bool says(const std::string& key, std::string_view text) const;

  // The value in at most 60 characters of ASCII.
  std::string shown() const;

 private:
  struct Node;  // So that only one file compiles the library.
  explicit Json(Node node);

  std::shared_ptr<const Node> node_;
};

}  // namespace stoker::store
