// Plain threads that live for one call, so that nothing spins between calls or is lost in a fork.
#pragma once

#include <cstdint>
#include <functional>

namespace stoker {

// Calls `task(i)` once for each i in [0, count), handing tasks out in order to at most `threads`
// threads, the caller's among them. Once a task throws no more start, and the exception of the
// lowest failed task is rethrown, so the error does not depend on timing.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task);

// Calls `task(begin, end)` on consecutive ranges of at most `grain` that cover [0, count).
void parallel_ranges(int64_t count, int64_t grain, int threads,
                     const std::function<void(int64_t, int64_t)>& task);

}  // namespace stoker
