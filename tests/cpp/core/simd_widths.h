// Runs a test of a CPU kernel at every SIMD width that this machine has.
#pragma once

#include <gtest/gtest.h>

#include "core/simd_width.h"

namespace stoker {

// The widest comes last, and so stays in force.
template <class Test>
void at_each_simd_width(const Test& test) {
  for (const std::string_view name : simd_names()) {
    SCOPED_TRACE(name);
    limit_simd(name);
    test();
  }
}

}  // namespace stoker
