#include "streams.h"

#include <chrono>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

namespace simulator {

struct Graph {
  unsigned long long id;
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool spoilt = false;
  std::vector<Work> nodes;  // The order of capture keeps every dependency.
};

namespace {

constexpr size_t kQueueDepth = 1024;  // Past it, a launch waits for the oldest one, as on a GPU.
constexpr int kPatience = 20;         // Queries in a row, with nothing enqueued between them.

struct Stream {
  int priority = 0;
  std::deque<Work> queue;
  bool held_up = false;
  Graph* capture = nullptr;
  std::set<size_t> follows;  // The capture's nodes that precede this stream's next.
};

// One recording of an event. A wait keeps the one that it saw.
struct Mark {
  cudaStream_t stream = nullptr;
  bool reached = false;
  std::chrono::steady_clock::time_point time;
  unsigned long long capture = 0;
  std::set<size_t> follows;
};

using Event = std::shared_ptr<Mark>;  // Null until it is recorded.

struct Device {
  std::mutex mutex;
  std::list<Stream> streams{1};  // The default one is first.
  std::set<Graph*> captures;
  unsigned long long captures_begun = 0;
  int queries = 0;
};

// It is never destroyed, because torch still frees events while the process exits.
Device& device = *new Device;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

Stream& stream_of(cudaStream_t handle) {
  const bool is_default = handle == nullptr || handle == cudaStreamLegacy;
  return is_default ? device.streams.front() : *reinterpret_cast<Stream*>(handle);
}

Event& mark_of(cudaEvent_t handle) {
  return *reinterpret_cast<Event*>(handle);
}

Graph* capture_of(const Mark& mark) {
  for (Graph* graph : device.captures) {
    if (graph->id == mark.capture) return graph;
  }
  return nullptr;
}

void run_oldest(Stream& stream) {
  const Work work = std::move(stream.queue.front());
  stream.queue.pop_front();
  work();
}

void drain(Stream& stream) {
  while (!stream.queue.empty()) run_oldest(stream);
  stream.held_up = false;
}

void reach(const Mark& mark) {
  Stream& stream = stream_of(mark.stream);
  while (!mark.reached && !stream.queue.empty()) run_oldest(stream);
}

void push(Stream& stream, Work work) {
  device.queries = 0;
  stream.queue.push_back(std::move(work));
  if (stream.queue.size() > kQueueDepth) run_oldest(stream);
}

[[noreturn]] void spoil(Graph& graph, cudaError_t status, const char* reason) {
  graph.spoilt = true;
  throw Refusal{status, reason};
}

[[noreturn]] void spoil(Graph& graph) {
  spoil(graph, cudaErrorStreamCaptureUnsupported,
        "operation not permitted when stream is capturing");
}

void refuse_if_unsafe() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return;
  for (Graph* graph : device.captures) {
    const bool own = graph->thread == std::this_thread::get_id();
    if (own ? graph->mode != cudaStreamCaptureModeRelaxed
            : graph->mode == cudaStreamCaptureModeGlobal && thread_mode == graph->mode) {
      spoil(*graph);
    }
  }
}

Stream& seen_by_host(cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  if (stream.capture != nullptr) spoil(*stream.capture);
  refuse_if_unsafe();
  return stream;
}

Event seen_by_host(cudaEvent_t handle) {
  const Event& mark = mark_of(handle);
  if (mark && mark->capture != 0) {
    if (Graph* graph = capture_of(*mark)) graph->spoilt = true;
    throw Refusal{cudaErrorCapturedEvent,
                  "operation not permitted on an event last recorded in a capturing stream"};
  }
  refuse_if_unsafe();
  return mark;
}

}  // namespace

cudaStream_t new_stream(int priority) {
  const std::lock_guard lock(device.mutex);
  return reinterpret_cast<cudaStream_t>(&device.streams.emplace_back(Stream{.priority = priority}));
}

int priority_of(cudaStream_t handle) {
  return stream_of(handle).priority;
}

void enqueue(cudaStream_t handle, Work work) {
  const std::lock_guard lock(device.mutex);
  Stream& stream = stream_of(handle);
  if (stream.capture == nullptr) return push(stream, std::move(work));
  stream.follows.insert(stream.capture->nodes.size());
  stream.capture->nodes.push_back(std::move(work));
}

void hold_up(cudaStream_t handle) {
  const std::lock_guard lock(device.mutex);
  stream_of(handle).held_up = true;
}

cudaEvent_t new_event() {
  return reinterpret_cast<cudaEvent_t>(new Event);
}

void destroy(cudaEvent_t event) {
  delete &mark_of(event);
}

void record(cudaEvent_t event, cudaStream_t handle) {
  const std::lock_guard lock(device.mutex);
  Stream& stream = stream_of(handle);
  const Event mark = mark_of(event) = std::make_shared<Mark>(Mark{.stream = handle});
  if (stream.capture != nullptr) {
    mark->capture = stream.capture->id;
    mark->follows = stream.follows;
    return;
  }
  push(stream, [mark] {
    mark->reached = true;
    mark->time = std::chrono::steady_clock::now();
  });
}

void wait_for(cudaStream_t handle, cudaEvent_t event) {
  const std::lock_guard lock(device.mutex);
  Stream& stream = stream_of(handle);
  const Event mark = mark_of(event);
  if (!mark) return;
  Graph* const graph = capture_of(*mark);
  if (stream.capture != nullptr && stream.capture != graph) {
    spoil(*stream.capture, cudaErrorStreamCaptureIsolation,
          "dependency created on uncaptured work in another stream");
  }
  if (mark->capture == 0) return push(stream, [mark] { reach(*mark); });
  if (graph == nullptr) throw Refusal{cudaErrorInvalidValue, "the event's capture has ended"};
  if (&stream == &device.streams.front()) {
    spoil(*graph, cudaErrorStreamCaptureImplicit,
          "operation would make the legacy stream depend on a capturing stream");
  }
  stream.capture = graph;
  stream.follows.insert(mark->follows.begin(), mark->follows.end());
}

float milliseconds_between(cudaEvent_t start, cudaEvent_t end) {
  const std::lock_guard lock(device.mutex);
  const Event &first = mark_of(start), &last = mark_of(end);
  if (!first || !last) throw Refusal{cudaErrorInvalidResourceHandle, "invalid resource handle"};
  if (!first->reached || !last->reached) throw Refusal{cudaErrorNotReady, "device not ready"};
  return std::chrono::duration<float, std::milli>(last->time - first->time).count();
}

bool query(cudaStream_t handle) {
  const std::lock_guard lock(device.mutex);
  Stream& stream = seen_by_host(handle);
  if (++device.queries > kPatience) drain(stream);
  return stream.queue.empty();
}

bool query(cudaEvent_t event) {
  const std::lock_guard lock(device.mutex);
  const Event mark = seen_by_host(event);
  if (mark && ++device.queries > kPatience) reach(*mark);
  return !mark || mark->reached;
}

void synchronize(cudaStream_t handle) {
  const std::lock_guard lock(device.mutex);
  drain(seen_by_host(handle));
}

cudaStream_t synchronize(cudaEvent_t event) {
  const std::lock_guard lock(device.mutex);
  const Event mark = seen_by_host(event);
  if (mark) reach(*mark);
  return mark ? mark->stream : nullptr;
}

void synchronize_device() {
  const std::lock_guard lock(device.mutex);
  for (Graph* graph : device.captures) spoil(*graph);
  for (Stream& stream : device.streams) {
    if (!stream.held_up) drain(stream);
  }
  for (Stream& stream : device.streams) drain(stream);
}

void begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const std::lock_guard lock(device.mutex);
  Stream& stream = stream_of(handle);
  if (stream.capture != nullptr || &stream == &device.streams.front()) {
    throw Refusal{cudaErrorIllegalState, "this stream cannot begin a capture"};
  }
  stream.capture = new Graph{.id = ++device.captures_begun, .origin = handle, .mode = mode};
  device.captures.insert(stream.capture);
}

CaptureState capture_state(cudaStream_t handle) {
  const std::lock_guard lock(device.mutex);
  Graph* const graph = stream_of(handle).capture;
  if (graph == nullptr) return {};
  return {graph->spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive, graph,
          graph->id};
}

Graph* end_capture(cudaStream_t handle) {
  const std::lock_guard lock(device.mutex);
  const Stream& origin = stream_of(handle);
  if (origin.capture == nullptr || origin.capture->origin != handle) {
    throw Refusal{cudaErrorIllegalState, "this stream began no capture"};
  }
  std::unique_ptr<Graph> graph(origin.capture);
  const bool joined = origin.follows.size() == graph->nodes.size();
  device.captures.erase(graph.get());
  for (Stream& stream : device.streams) {
    if (stream.capture != graph.get()) continue;
    stream.capture = nullptr;
    stream.follows.clear();
  }
  if (graph->spoilt) {
    throw Refusal{cudaErrorStreamCaptureInvalidated,
                  "operation failed due to a previous error during capture"};
  }
  if (!joined) throw Refusal{cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"};
  return graph.release();
}

size_t size_of(const Graph* graph) {
  return graph->nodes.size();
}

Work replay_of(const Graph* graph) {
  return [nodes = std::make_shared<std::vector<Work>>(graph->nodes)] {
    for (const Work& node : *nodes) node();
  };
}

void destroy(Graph* graph) {
  delete graph;
}

cudaStreamCaptureMode exchange_capture_mode(cudaStreamCaptureMode mode) {
  return std::exchange(thread_mode, mode);
}

void refuse_beside_a_capture() {
  const std::lock_guard lock(device.mutex);
  refuse_if_unsafe();
}

}  // namespace simulator
