#pragma once

namespace stoker {

// For loops in which nearly every read goes to memory: L2 can wait for more lines at once than L1.
[[gnu::always_inline]] inline void prefetch_to_l2(const void* address) {
  __builtin_prefetch(address, 0, 2);
}

}  // namespace stoker
