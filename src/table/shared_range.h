// Memory that the processes of one machine share. Each makes a piece, passes its descriptor to the
// others, and maps all pieces side by side. A piece has no name, so it goes with its last user
// however that one ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "stoker/buffer.h"

namespace stoker {

// A piece's size is a multiple of this: a huge page, and the granularity of GPU memory.
inline constexpr int64_t kPieceGranularity = 2 << 20;

// Each returns a descriptor for the caller to close.
int make_host_piece(int64_t bytes);
int make_device_piece(int64_t bytes, int device);

struct SharedRange {
  std::shared_ptr<std::byte> data;  // Unmapped with its last owner, once the GPU is idle.
  bool device_readable = false;
};

// With a device, the memory is page-locked for it where the driver allows.
SharedRange map_host_pieces(std::span<const int> pieces, int64_t piece_bytes,
                            int pin_for_device = Buffer::kPageable);

// Throws `std::runtime_error` unless `device` has peer access to each piece's GPU.
SharedRange map_device_pieces(std::span<const int> pieces, int64_t piece_bytes, int device);

}  // namespace stoker
