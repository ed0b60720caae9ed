// The runtime's calls on streams, events and graphs.
#include "call.h"
#include "operation.h"

namespace simulator {
namespace {

// The same for a call that must come after all that this thread has submitted.
cudaError_t call_in_order(const std::function<void()>& body) {
  return call([&] {
    release_held_work();
    body();
  });
}

template <class Handle>
cudaError_t status_of(Handle handle) {
  bool done = false;
  const cudaError_t status = call_in_order([&] { done = query(handle); });
  return status != cudaSuccess || done ? status : cudaErrorNotReady;
}

Graph* graph_of(cudaGraph_t handle) {
  return reinterpret_cast<Graph*>(handle);
}

}  // namespace

void host_wait(cudaStream_t stream) {
  release_held_work();
  note("wait", stream, "synchronize");
  stream == kEveryStream ? synchronize_device() : synchronize(stream);
}

extern "C" {

cudaError_t cudaDeviceSynchronize() {
  return call([] { host_wait(kEveryStream); });
}

int cuCtxSynchronize() {
  return cudaDeviceSynchronize();
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call([&] { *least = 0, *greatest = -5; });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int priority) {
  return call([&] { *stream = new_stream(priority); });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return call([&] { *priority = priority_of(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] { host_wait(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return status_of(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call_in_order([&] { wait_for(stream, event); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([&] { *event = new_event(); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call([&] { destroy(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call_in_order([&] { record(event, stream); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return flags == 0 ? cudaEventRecord(event, stream) : cudaErrorNotSupported;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return status_of(event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call_in_order([&] { note("wait", synchronize(event), "event"); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&] { *milliseconds = milliseconds_between(start, end); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  *mode = exchange_capture_mode(*mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call([&] { begin_capture(stream, mode); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* dependencies) {
  return call([&] {
    const CaptureState state = capture_state(stream);
    *status = state.status;
    give(id, state.id);
    give(graph, reinterpret_cast<cudaGraph_t>(state.graph));
    give(dependencies, 0);
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  return call([&] { *graph = reinterpret_cast<cudaGraph_t>(end_capture(stream)); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes != nullptr) return cudaErrorNotSupported;
  return call([&] { *count = size_of(graph_of(graph)); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call([&] { destroy(graph_of(graph)); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return call(
      [&] { *replay = reinterpret_cast<cudaGraphExec_t>(new Work(replay_of(graph_of(graph)))); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream) {
  return call([&] {
    note("launch", stream, "graph");
    enqueue(stream, *reinterpret_cast<Work*>(replay));
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t replay) {
  return call([&] { delete reinterpret_cast<Work*>(replay); });
}

}  // extern "C"

}  // namespace simulator
