// Tells AddressSanitizer of bounds inside one allocation. Without it, these do nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace stoker {

// Makes it an error to touch any of `capacity` bytes of host memory but the first `size`.
inline void poison_past([[maybe_unused]] const std::byte* data, [[maybe_unused]] int64_t size,
                        [[maybe_unused]] int64_t capacity) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(data, capacity);
  ASAN_UNPOISON_MEMORY_REGION(data, size);
#endif
}

}  // namespace stoker
