// The simulated device's streams, events and graphs.
//
// Work runs as late as CUDA allows: when the host waits for it, and then only what that wait
// depends on. So a missing wait reads stale memory, and memory that is reused too soon is
// overwritten, on every run. All of this may be called from any thread.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>

namespace simulator {

// Holds its arguments by value. A graph runs it once for each replay.
using Work = std::function<void()>;

// What a call throws in place of returning a status.
struct Refusal {
  cudaError_t status;
  std::string reason;
};

cudaStream_t new_stream(int priority);
int priority_of(cudaStream_t stream);  // It changes no order here.
void enqueue(cudaStream_t stream, Work work);
// Makes the stream the last to run when the host next waits for the whole device.
void hold_up(cudaStream_t stream);

cudaEvent_t new_event();
void destroy(cudaEvent_t event);
void record(cudaEvent_t event, cudaStream_t stream);
void wait_for(cudaStream_t stream, cudaEvent_t event);
float milliseconds_between(cudaEvent_t start, cudaEvent_t end);

// False until a wait has run the work, or the host has done nothing but ask for a while.
bool query(cudaStream_t stream);
bool query(cudaEvent_t event);

void synchronize(cudaStream_t stream);
cudaStream_t synchronize(cudaEvent_t event);  // Returns the stream that recorded it.
void synchronize_device();

struct Graph;
struct CaptureState {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  Graph* graph = nullptr;
  unsigned long long id = 0;
};

void begin_capture(cudaStream_t stream, cudaStreamCaptureMode mode);
CaptureState capture_state(cudaStream_t stream);
Graph* end_capture(cudaStream_t stream);  // The caller destroys it.
size_t size_of(const Graph* graph);
Work replay_of(const Graph* graph);
void destroy(Graph* graph);

// Sets this thread's mode, and returns the one before.
cudaStreamCaptureMode exchange_capture_mode(cudaStreamCaptureMode mode);
// Refuses a call that CUDA deems unsafe beside a capture, and spoils that capture.
void refuse_beside_a_capture();

}  // namespace simulator
