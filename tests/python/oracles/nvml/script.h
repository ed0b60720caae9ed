// The script in STAND_IN_NVML, and the handles that its keys apply to. For stand_in.cpp alone.
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Script = std::map<std::string, std::string>;
constexpr int kSlots = 8;  // a handle is 1 + 8 * GPU, plus 1 + slot for a MIG device

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}
const double start = now();

int gpu_of(nvmlDevice_t device) {
  return (reinterpret_cast<intptr_t>(device) - 1) / kSlots;
}
int slot_of(nvmlDevice_t device) {
  return (reinterpret_cast<intptr_t>(device) - 1) % kSlots - 1;
}
nvmlDevice_t handle(intptr_t gpu, int slot = -1) {
  return reinterpret_cast<nvmlDevice_t>(gpu * kSlots + slot + 2);
}

bool has_come(const std::string& moment) {
  return moment[0] == '/' ? access(moment.c_str(), F_OK) == 0 : now() - start > std::stod(moment);
}

// `3.key@2=value` takes effect two seconds after loading, and `key@/a/file=value` once that exists.
std::string setting(nvmlDevice_t device, const std::string& key, const char* otherwise) {
  static const Script& script = *[] {
    auto* const words = new Script;
    std::istringstream text(std::getenv("STAND_IN_NVML") ? std::getenv("STAND_IN_NVML") : "");
    for (std::string word; text >> word;) {
      (*words)[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
    return words;
  }();
  for (const std::string& name : {device ? std::to_string(gpu_of(device)) + "." + key : key, key}) {
    const auto later = script.lower_bound(name + "@");
    if (later != script.end() && later->first.starts_with(name + "@") &&
        has_come(later->first.substr(name.size() + 1))) {
      return later->second;
    }
    if (const auto found = script.find(name); found != script.end()) return found->second;
  }
  return otherwise;
}

nvmlReturn_t status_of(const std::string& value) {
  while (value == "hang") pause();
  return static_cast<nvmlReturn_t>(value.starts_with('!') ? std::stoi(value.substr(1)) : 0);
}

// The key `all` fails every call on a GPU.
template <class Number>
nvmlReturn_t answer(nvmlDevice_t device, const char* key, const char* otherwise, Number* out) {
  if (const auto status = status_of(setting(device, "all", ""))) return status;
  const std::string value = setting(device, key, otherwise);
  if (const auto status = status_of(value)) return status;
  *out = static_cast<Number>(std::stoull(value, nullptr, 0));
  return NVML_SUCCESS;
}

unsigned number(nvmlDevice_t device, const char* key, const char* otherwise) {
  unsigned value = 0;
  answer(device, key, otherwise, &value);
  return value;
}

nvmlReturn_t write(const std::string& text, char* out, unsigned length) {
  if (text.size() >= length) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::strcpy(out, text.c_str());
  return NVML_SUCCESS;
}

// A list such as "1:2,3:4".
std::vector<std::vector<long long>> rows(nvmlDevice_t device, const char* key) {
  std::vector<std::vector<long long>> all;
  std::istringstream text(setting(device, key, ""));
  for (std::string row; std::getline(text, row, ',');) {
    std::istringstream cells(row);
    all.emplace_back();
    for (std::string cell; std::getline(cells, cell, ':');) {
      all.back().push_back(cell == "parent" ? getppid() : std::stoll(cell));
    }
  }
  return all;
}

}  // namespace
