#pragma once

#include "stoker/error.h"

namespace stoker {

template <class... Parts>
[[noreturn]] void throw_damaged(const Parts&... parts) {
  throw InputError(
      concat("the graph is damaged: ", parts..., "; check its store with `stoker info --verify`"));
}

}  // namespace stoker
