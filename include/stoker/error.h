// Mistakes by the caller throw; broken invariants abort.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace stoker {

// Bad arguments or damaged data. The message names the value, the rule and the remedy.
class InputError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);

}  // namespace stoker

// Checked in every build: keep it out of per-edge loops.
#define STOKER_ASSERT(condition) \
  ((condition) ? void() : ::stoker::fail_assertion(#condition, __FILE__, __LINE__))
