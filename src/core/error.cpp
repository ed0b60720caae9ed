#include "stoker/error.h"

#include <cstdio>
#include <cstdlib>

namespace stoker {

void fail_assertion(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "Stoker has a bug: `%s` does not hold at %s:%d\n", condition, file, line);
  std::abort();
}

}  // namespace stoker
