#include "store/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "store/manifest.h"

namespace stoker::store {
namespace {

constexpr size_t kDigitsOfADouble = 308;
constexpr size_t kMostDigitsInPython = 4300;

[[noreturn]] void throw_invalid(size_t byte) {
  throw ManifestError(concat("it is not valid JSON (at byte ", byte, ")"));
}

// Whether the text starts with the escape of a surrogate whose second digit is one of `digits`.
bool is_surrogate(std::string_view text, std::string_view digits) {
  return text.size() >= 6 && text.starts_with("\\ud") && digits.find(text[3]) != digits.npos;
}

// Returns the place of the string's closing quote. Python writes lone surrogates, as in a file's
// name that is not UTF-8, and they become characters for private use.
size_t tame_string(std::string& text, size_t at) {
  while (++at < text.size() && text[at] != '"') {
    if (text[at] != '\\') continue;
    const std::string_view rest = std::string_view(text).substr(at);
    if (is_surrogate(rest, "89ab") && is_surrogate(rest.substr(6), "cdef")) {
      at += 6;
    } else if (is_surrogate(rest, "89abcdef")) {
      text[at + 2] = 'e';
    }
    ++at;
  }
  return at;
}

// Returns the place of the number's last character. Python writes integers that no double holds,
// and they become one that does.
size_t tame_number(std::string& text, size_t at) {
  const size_t length = std::min(text.find_first_not_of("0123456789.eE+-", at), text.size()) - at;
  const bool whole = std::string_view(text).substr(at, length).find_first_of(".eE+-") == text.npos;
  if (whole && text[at] != '0' && length > kDigitsOfADouble && length <= kMostDigitsInPython) {
    std::fill_n(&text[at + kDigitsOfADouble], length - kDigitsOfADouble, ' ');
  }
  return at + length - 1;
}

// Brings what only Python reads within what the library does, and returns the number of keys.
int64_t tame(std::string& text) {
  int64_t keys = 0;
  int64_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') at = tame_string(text, at);
    if (c >= '0' && c <= '9') at = tame_number(text, at);
    if (c == '\0') throw_invalid(at + 1);  // The library would take it for the end.
    keys += c == ':';
    depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > kMostDepth) {
      throw ManifestError(concat("its lists and dicts are nested more than ", kMostDepth, " deep"));
    }
  }
  return keys;
}

int64_t count_keys(const nlohmann::json& value) {
  if (!value.is_structured()) return 0;
  int64_t keys = value.is_object() ? std::ssize(value) : 0;
  for (const nlohmann::json& part : value) keys += count_keys(part);
  return keys;
}

}  // namespace

struct Json::Node {
  std::shared_ptr<const nlohmann::json> value;
  std::string place;

  Json part(const nlohmann::json& inner, const std::string& step) const {
    return Json({{value, &inner}, place + step});
  }

  std::string shown() const { return value->dump(-1, ' ', true).substr(0, 60); }

  const nlohmann::json& checked(bool fits, const char* kind) const {
    if (!fits) throw ManifestError(concat(place, " is ", shown(), ", but must be ", kind));
    return *value;
  }

  const nlohmann::json& dict() const { return checked(value->is_object(), "a dict"); }
};

Json::Json(Node node) : node_(std::make_shared<Node>(std::move(node))) {}

Json Json::parse(std::string_view text, std::string name) {
  std::string tamed(text);
  const int64_t keys = tame(tamed);
  const auto document = std::make_shared<nlohmann::json>();
  try {
    *document = nlohmann::json::parse(tamed);
  } catch (const nlohmann::json::parse_error& error) {
    throw_invalid(error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    throw ManifestError("it holds a number that is too large");
  }
  // A value that another hides would go unchecked.
  if (count_keys(*document) != keys) throw ManifestError("one of its dicts has a key twice");
  return Json({document, std::move(name)});
}

bool Json::flag() const {
  return node_->checked(node_->value->is_boolean(), "true or false").get<bool>();
}

int64_t Json::count() const {
  const bool fits =
      node_->value->is_number_unsigned() && node_->value->get<uint64_t>() <= INT64_MAX;
  return node_->checked(fits, "a count").get<int64_t>();
}

const std::string& Json::text() const {
  return node_->checked(node_->value->is_string(), "text").get_ref<const std::string&>();
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  for (const nlohmann::json& item : node_->checked(node_->value->is_array(), "a list")) {
    items.push_back(node_->part(item, '[' + std::to_string(items.size()) + ']'));
  }
  return items;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  std::vector<std::pair<std::string, Json>> members;
  for (const std::string& key : keys()) members.emplace_back(key, (*this)[key]);
  return members;
}

std::vector<std::string> Json::keys() const {
  std::vector<std::string> keys;
  for (const auto& member : node_->dict().items()) keys.push_back(member.key());
  return keys;
}

Json Json::operator[](const std::string& key) const {
  if (std::optional<Json> member = find(key)) return std::move(*member);
  throw ManifestError(concat(node_->place, " lacks the key '", key, "'"));
}

std::optional<Json> Json::find(const std::string& key) const {
  const auto member = node_->dict().find(key);
  if (member == node_->value->end()) return {};
  return node_->part(*member, '.' + key);
}

std::optional<Json> Json::find_value(const std::string& key) const {
  std::optional<Json> member = find(key);
  if (member && member->node_->value->is_null()) member.reset();
  return member;
}

bool Json::says(const std::string& key, std::string_view text) const {
  const std::optional<Json> member = node_->value->is_object() ? find(key) : std::nullopt;
  return member && member->node_->value->is_string() && member->text() == text;
}

std::string Json::shown() const {
  return node_->shown();
}

}  // namespace stoker::store
