// Events. One stands for a position in a queue, or under capture for nodes of the graph.
#include <algorithm>
#include <chrono>

#include "runtime.h"
#include "streams.h"

using Clock = std::chrono::steady_clock;

struct CUevent_st {
  int device;
  bool timed;
  emulator::Position position{};
  std::shared_ptr<Clock::time_point> time{};
  std::shared_ptr<emulator::Capture> capture{};
  std::vector<cudaGraphNode_t> nodes{};
};

namespace emulator {
namespace {

cudaError_t find_position(cudaEvent_t event, Position& position) {
  if (event == nullptr) return cudaErrorInvalidResourceHandle;
  if (event->capture) return event->capture->spoil(cudaErrorCapturedEvent);
  position = event->position;
  return sticky_error();
}

cudaError_t join_capture(cudaStream_t stream, cudaEvent_t event) {
  Capture& capture = *event->capture;
  if (capture.status == cudaStreamCaptureStatusNone) return cudaErrorInvalidValue;
  if (stream->is_legacy) return capture.spoil(cudaErrorStreamCaptureImplicit);
  if (stream->capture && stream->capture != event->capture) {
    return capture.spoil(stream->capture->spoil(cudaErrorStreamCaptureMerge));
  }
  stream->capture = event->capture;
  for (cudaGraphNode_t node : event->nodes) {
    if (std::ranges::count(stream->last_nodes, node) == 0) stream->last_nodes.push_back(node);
  }
  return cudaSuccess;
}

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  RETURN_IF_ERROR(use_context());
  *event = new CUevent_st{current_device(), (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (event == nullptr) return fail(cudaErrorInvalidResourceHandle);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(prepare(stream));
  if (event == nullptr || event->device != stream->device) {
    return fail(cudaErrorInvalidResourceHandle);
  }
  if (stream->capture && flags != cudaEventRecordDefault) not_emulated("cudaEventRecordExternal");
  *event = {event->device, event->timed, {}, {}, stream->capture, stream->last_nodes};
  if (stream->capture) return cudaSuccess;
  if (event->timed) {
    event->time = std::make_shared<Clock::time_point>(Clock::now());
    if (!stream->queue->idle()) stream->queue->push([time = event->time] { *time = Clock::now(); });
  }
  event->position = stream->queue->end();
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  RETURN_IF_ERROR(check_no_capture());
  const Lock lock = lock_streams();
  Position position;
  RETURN_IF_ERROR(find_position(event, position));
  return position.reached() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  RETURN_IF_ERROR(check_no_capture());
  Lock lock = lock_streams();
  Position position;
  RETURN_IF_ERROR(find_position(event, position));
  position.wait(lock);
  RETURN_IF_ERROR(sticky_error());
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const Lock lock = lock_streams();
  for (cudaEvent_t event : {start, end}) {
    Position position;
    RETURN_IF_ERROR(find_position(event, position));
    if (!event->time) return fail(cudaErrorInvalidResourceHandle);
    if (!position.reached()) return cudaErrorNotReady;
  }
  *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(prepare(stream));
  if (event == nullptr) return fail(cudaErrorInvalidResourceHandle);
  if (stream->capture && flags != cudaEventWaitDefault) not_emulated("cudaEventWaitExternal");
  if (event->capture) {
    RETURN_IF_ERROR(join_capture(stream, event));
  } else if (!stream->capture) {
    stream->queue->follow(event->position);
  } else if (event->position.queue) {
    return fail(stream->capture->spoil(cudaErrorStreamCaptureIsolation));
  }
  return cudaSuccess;
}

}  // extern "C"
