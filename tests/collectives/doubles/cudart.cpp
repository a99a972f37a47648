// The CUDA runtime's double. Each stream is a thread, so work really is asynchronous. Each host thread starts on
// device 0, and a call that needs a context makes one on the current device. cudaFree waits for every stream, and
// meanwhile blocks other threads' calls that select a device or use events. A graph is the list of the jobs that were
// captured, and there is one capture at a time.

#include <cuda_runtime_api.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "double.hpp"
#include "steps.hpp"

using doubles::rule;

struct CUgraph_st {
  std::vector<std::function<void()>> jobs;
  /// The streams that the capture has reached, each with whether it has work that nothing waits for.
  std::map<cudaStream_t, bool> streams;
};

struct CUgraphExec_st {
  std::vector<std::function<void()>> jobs;
};

struct CUstream_st {
  explicit CUstream_st(int on_device) : device(on_device) {
    std::thread([this] {
      while (true) {
        std::unique_lock lock(mutex);
        queued.wait(lock, [&] { return !jobs.empty(); });
        auto job = std::move(jobs.front());
        jobs.pop_front();
        lock.unlock();
        job();
      }
    }).detach();
  }

  std::shared_future<void> add(std::function<void()> job) {
    if (CUgraph_st* graph = capture) {
      graph->jobs.push_back(std::move(job));
      graph->streams[this] = true;
      return {};
    }
    const std::lock_guard lock(mutex);
    auto finished = jobs.emplace_back(std::move(job)).get_future();
    queued.notify_one();
    return finished.share();
  }

  int device;
  std::atomic<CUgraph_st*> capture{nullptr};
  std::mutex mutex;
  std::condition_variable queued;
  std::deque<std::packaged_task<void()>> jobs;
};

struct CUevent_st {
  int device;
  std::shared_future<void> reached;
  cudaStream_t captured_on = nullptr;
};

namespace {

struct Allocation {
  std::size_t bytes;
  int device;
};

struct Machine {
  Machine() {
    const int installed = doubles::setting("DOUBLE_GPUS", 8);
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    for (int gpu = 0; visible == nullptr && gpu < installed; ++gpu) gpus.push_back(gpu);
    std::istringstream list(visible != nullptr ? visible : "");
    for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < installed; list.ignore()) gpus.push_back(gpu);
  }

  std::vector<int> gpus;
  std::mutex mutex;
  std::mutex driver_lock;
  /// A device has a context once it has a default stream.
  std::map<int, cudaStream_t> default_streams;
  std::vector<cudaStream_t> streams;
  std::map<const char*, Allocation> allocations;
  std::map<const void*, std::string> kernel_names;
};

/// Never destroyed: its threads run until the process ends.
Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

thread_local bool ignores_captures = false;
std::atomic<bool> has_capture{false};
std::atomic<int> live_graphs{0};

void require_no_capture() { rule(!has_capture || ignores_captures, "a call that ruins the capture of a graph"); }

cudaStream_t enter_context() {
  const std::lock_guard lock(machine().mutex);
  rule(!machine().gpus.empty(), "a call that needs a GPU, with none visible");
  auto& stream = machine().default_streams[current_device];
  if (stream == nullptr) {
    stream = machine().streams.emplace_back(new CUstream_st(current_device));
    doubles::trace("context on GPU " + std::to_string(machine().gpus[current_device]));
  }
  return stream;
}

cudaStream_t resolve(cudaStream_t stream) { return stream != nullptr ? stream : enter_context(); }

/// -1 for host memory.
int device_holding(const void* pointer, std::size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  const auto* first = static_cast<const char*>(pointer);
  auto found = machine().allocations.upper_bound(first);
  if (found == machine().allocations.begin()) return -1;
  const char* end = (--found)->first + found->second.bytes;
  if (first >= end) return -1;
  rule(first + bytes <= end, "a range runs past its device allocation");
  return found->second.device;
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  cudaStream_t stream;
};
thread_local LaunchShape pending_launch;

/// Does what train's one kernel does, for the step that its name mentions.
template <class Step>
bool launch_if_named(const std::string& name, const char* step_name, unsigned threads, void** arguments,
                     cudaStream_t stream) {
  if (name.find(step_name) == std::string::npos) return false;
  rule(device_holding(**reinterpret_cast<void***>(arguments), 1) == current_device, "a kernel was given host memory");
  resolve(stream)->add([step = *static_cast<Step*>(arguments[0]), count = *static_cast<int*>(arguments[1]), threads] {
    for (int i = 0; i < static_cast<int>(threads) && i < count; ++i) step(i);
  });
  return true;
}

}  // namespace

extern "C" {

int doubles_live_graphs() { return live_graphs; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "an error of the double";
}
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(machine().gpus.size());
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (machine().gpus.empty()) return cudaErrorNoDevice;
  if (device < 0 || device >= static_cast<int>(machine().gpus.size())) return cudaErrorInvalidDevice;
  current_device = device;
  enter_context();
  const std::lock_guard driver(machine().driver_lock);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  std::snprintf(id, size, "0000:%02X:00.0", machine().gpus.at(device) + 1);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  require_no_capture();
  enter_context();
  *pointer = bytes > 0 ? std::malloc(bytes) : nullptr;
  if (bytes == 0) return cudaSuccess;
  std::memset(*pointer, 0xfd, std::min<std::size_t>(bytes, 1 << 24));
  const std::lock_guard lock(machine().mutex);
  machine().allocations[static_cast<char*>(*pointer)] = {bytes, current_device};
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  require_no_capture();
  enter_context();
  std::unique_lock lock(machine().mutex);
  const auto streams = machine().streams;
  lock.unlock();
  const std::lock_guard driver(machine().driver_lock);
  for (auto* stream : streams) stream->add([] {}).wait();
  lock.lock();
  rule(machine().allocations.erase(static_cast<char*>(pointer)) == 1, "cudaFree of what is no device allocation");
  std::free(pointer);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  enter_context();
  attributes->device = device_holding(pointer, 1);
  attributes->type = attributes->device < 0 ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  device_holding(to, bytes);
  device_holding(from, bytes);
  resolve(stream)->add([=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  rule(flags == cudaStreamNonBlocking, "the double has no streams that synchronise with the default one");
  enter_context();
  const std::lock_guard lock(machine().mutex);
  *stream = machine().streams.emplace_back(new CUstream_st(current_device));
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  require_no_capture();
  resolve(stream)->add([] {}).wait();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const bool capturing = resolve(stream)->capture != nullptr;
  *status = capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  enter_context();
  const bool ignored = std::exchange(ignores_captures, *mode == cudaStreamCaptureModeRelaxed);
  *mode = ignored ? cudaStreamCaptureModeRelaxed : cudaStreamCaptureModeGlobal;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  rule(stream != nullptr && mode == cudaStreamCaptureModeGlobal && !has_capture.exchange(true),
       "a capture that the double lacks");
  stream->capture = new CUgraph_st{{}, {{stream, false}}};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture;
  for (const auto& [reached, is_open] : (*graph)->streams) {
    rule(reached == stream || !is_open, "a capture ended with work that does not lead back to its stream");
    reached->capture = nullptr;
  }
  has_capture = false;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  *ready = new CUgraphExec_st{graph->jobs};
  ++live_graphs;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  for (const auto& job : ready->jobs) resolve(stream)->add(job);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  --live_graphs;
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  resolve(stream)->add([=] { function(data); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  enter_context();
  const std::lock_guard driver(machine().driver_lock);
  *event = new CUevent_st{current_device, {}};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  rule(resolve(stream)->device == event->device, "an event was recorded on another device's stream");
  event->reached = resolve(stream)->add([] {});
  event->captured_on = resolve(stream)->capture != nullptr ? stream : nullptr;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  require_no_capture();
  rule(event->captured_on == nullptr, "a query of an event that was captured");
  enter_context();
  const std::lock_guard driver(machine().driver_lock);
  const bool reached =
      !event->reached.valid() || event->reached.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return reached ? cudaSuccess : last_error = cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (CUgraph_st* graph = event->captured_on != nullptr ? event->captured_on->capture.load() : nullptr) {
    resolve(stream)->capture = graph;
    graph->streams[event->captured_on] = false;
    graph->streams[stream] = true;
  }
  rule(!event->reached.valid() || resolve(stream)->capture == nullptr, "a capture waits for an event from outside it");
  if (event->reached.valid()) resolve(stream)->add([reached = event->reached] { reached.wait(); });
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t,
                             cudaStream_t stream) {
  rule(grid.x > 0 && block.x > 0 && block.x <= 1024, "a launch with an invalid configuration");
  const auto& name = machine().kernel_names.at(kernel);
  const unsigned threads = grid.x * block.x;
#define LAUNCH_IF_NAMED(Step) launch_if_named<train::Step>(name, #Step, threads, arguments, stream)
  rule(LAUNCH_IF_NAMED(LoadBatch) || LAUNCH_IF_NAMED(Forward) || LAUNCH_IF_NAMED(Loss) ||
           LAUNCH_IF_NAMED(WeightGradient) || LAUNCH_IF_NAMED(InputGradient) || LAUNCH_IF_NAMED(Update),
       "a kernel that the double does not know");
  return cudaSuccess;
}

// What nvcc's generated code calls.

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void**, const char* stub, char*, const char* name) { machine().kernel_names[stub] = name; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t, cudaStream_t stream) {
  pending_launch = {grid, block, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes, cudaStream_t* stream) {
  *grid = pending_launch.grid;
  *block = pending_launch.block;
  *shared_bytes = 0;
  *stream = pending_launch.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
}
