#include "streams.h"

#include <algorithm>
#include <array>

#include "runtime.h"

namespace emulator {
namespace {

struct Streams {
  std::set<cudaStream_t> all;
  std::array<cudaStream_t, kMaxDevices> legacy{};
  // By device, the streams that synchronize with the legacy stream.
  std::array<std::set<cudaStream_t>, kMaxDevices> blocking;
  // By device, the work that destroyed streams had left.
  std::array<std::vector<Position>, kMaxDevices> orphaned;
};

Streams& streams() { return immortal<Streams>(); }

cudaStream_t create(unsigned flags, int priority) {
  auto* stream = new CUstream_st{current_device(), flags, priority};
  streams().all.insert(stream);
  return stream;
}

cudaStream_t legacy_stream() {
  cudaStream_t& stream = streams().legacy[current_device()];
  if (stream == nullptr) {
    stream = create(cudaStreamDefault, 0);
    stream->is_legacy = true;
  }
  return stream;
}

// Where the work that is now on a stream ends. A stream under capture has no such place.
cudaError_t find_end(cudaStream_t stream, Position& end) {
  RETURN_IF_ERROR(prepare(stream));
  if (stream->capture) return stream->capture->spoil(cudaErrorStreamCaptureUnsupported);
  end = stream->queue->end();
  return cudaSuccess;
}

cudaError_t add_node(cudaStream_t stream, std::function<Job()> make_job) {
  if (stream->capture->status != cudaStreamCaptureStatusActive) {
    return fail(cudaErrorStreamCaptureInvalidated);
  }
  auto node = std::make_shared<CUgraphNode_st>(
      CUgraphNode_st{std::move(make_job), stream->last_nodes, stream});
  stream->last_nodes = {node.get()};
  stream->capture->graph->nodes.push_back(std::move(node));
  return cudaSuccess;
}

}  // namespace

const std::set<cudaStream_t>& all_streams() { return streams().all; }

cudaError_t resolve(cudaStream_t& stream) {
  if (stream == cudaStreamPerThread) not_emulated("cudaStreamPerThread");
  if (stream == nullptr || stream == cudaStreamLegacy) {
    RETURN_IF_ERROR(use_context());
    stream = legacy_stream();
  }
  return streams().all.contains(stream) ? sticky_error() : cudaErrorInvalidResourceHandle;
}

cudaError_t prepare(cudaStream_t& stream) {
  RETURN_IF_ERROR(resolve(stream));
  if (stream->is_legacy) {
    for (cudaStream_t other : streams().blocking[stream->device]) {
      if (other->capture) return other->capture->spoil(cudaErrorStreamCaptureImplicit);
      stream->queue->follow(other->queue->end());
    }
  } else if (stream->flags != cudaStreamNonBlocking && !stream->capture) {
    cudaStream_t legacy = streams().legacy[stream->device];
    if (legacy != nullptr) stream->queue->follow(legacy->queue->end());
  }
  return cudaSuccess;
}

cudaError_t launch(cudaStream_t stream, Job job) {
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(prepare(stream));
  if (stream->capture) {
    return add_node(stream, [shared = std::make_shared<Job>(std::move(job))]() -> Job {
      return [shared] { (*shared)(); };
    });
  }
  stream->queue->push(std::move(job));
  return cudaSuccess;
}

cudaError_t launch_made(cudaStream_t stream, std::function<Job()> make) {
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(prepare(stream));
  if (stream->capture) return add_node(stream, std::move(make));
  stream->queue->push(make());
  return cudaSuccess;
}

bool run_if_idle(cudaStream_t stream, const Job& job) {
  Lock lock = lock_streams();
  if (prepare(stream) != cudaSuccess || stream->capture || !stream->queue->idle()) return false;
  const std::shared_ptr<Queue> queue = stream->queue;
  queue->run_now(lock, job);
  return true;
}

int stream_device(cudaStream_t stream) {
  const Lock lock = lock_streams();
  return streams().all.contains(stream) ? stream->device : current_device();
}

cudaError_t synchronize_device(int device) {
  Lock lock = lock_streams();
  std::vector<Position> ends = streams().orphaned[device];
  for (cudaStream_t stream : streams().all) {
    if (stream->device == device) ends.push_back(stream->queue->end());
  }
  for (const Position& end : ends) end.wait(lock);
  return sticky_error();
}

}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int priority) {
  RETURN_IF_ERROR(use_context());
  if (flags != cudaStreamDefault && flags != cudaStreamNonBlocking) {
    return fail(cudaErrorInvalidValue);
  }
  int least = 0;
  int greatest = 0;
  RETURN_IF_ERROR(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  const Lock lock = lock_streams();
  *pStream = create(flags, std::clamp(priority, greatest, least));
  if (flags == cudaStreamDefault) streams().blocking[current_device()].insert(*pStream);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return cudaStreamCreateWithPriority(pStream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* pStream) {
  return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

// Returns at once. The stream's work goes on.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock = lock_streams();
  if (streams().all.erase(stream) == 0) return fail(cudaErrorInvalidResourceHandle);
  streams().blocking[stream->device].erase(stream);
  auto& orphaned = streams().orphaned[stream->device];
  orphaned.push_back(stream->queue->end());
  std::erase_if(orphaned, [](const Position& end) { return end.reached(); });
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int* priority) {
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(resolve(hStream));
  *priority = hStream->priority;
  return cudaSuccess;
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned* flags) {
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(resolve(hStream));
  *flags = hStream->flags;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Lock lock = lock_streams();
  Position end;
  RETURN_IF_ERROR(find_end(stream, end));
  return end.reached() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Lock lock = lock_streams();
  Position end;
  RETURN_IF_ERROR(find_end(stream, end));
  end.wait(lock);
  RETURN_IF_ERROR(sticky_error());
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  RETURN_IF_ERROR(use_context());
  {
    const Lock lock = lock_streams();
    for (cudaStream_t stream : streams().all) {
      if (!stream->capture || stream->device != current_device()) continue;
      return fail(stream->capture->spoil(cudaErrorStreamCaptureUnsupported));
    }
  }
  RETURN_IF_ERROR(synchronize_device(current_device()));
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void* userData) {
  return launch(stream, [=] { fn(userData); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                  void* userData, unsigned /*flags*/) {
  return launch(stream, [=] { callback(stream, cudaSuccess, userData); });
}

}  // extern "C"
