// The start and the end of a stream capture, and the calls that it forbids meanwhile.
#include <utility>

#include "runtime.h"
#include "streams.h"

namespace emulator {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

std::set<std::shared_ptr<Capture>>& captures() {
  return immortal<std::set<std::shared_ptr<Capture>>>();
}

bool binds_this_thread(const Capture& capture) {
  if (capture.thread == std::this_thread::get_id()) {
    return capture.mode != cudaStreamCaptureModeRelaxed;
  }
  return capture.mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
}

// Whether every node comes before the end of the stream that began the capture.
bool is_joined(const Capture& capture) {
  std::set<cudaGraphNode_t> seen;
  std::vector<cudaGraphNode_t> pending = capture.origin->last_nodes;
  while (!pending.empty()) {
    cudaGraphNode_t node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    pending.insert(pending.end(), node->dependencies.begin(), node->dependencies.end());
  }
  return seen.size() == capture.graph->nodes.size();
}

}  // namespace

cudaError_t check_no_capture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  const Lock lock = lock_streams();
  for (const auto& capture : captures()) {
    if (binds_this_thread(*capture)) return capture->spoil(cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  static unsigned long long begun = 0;
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(resolve(stream));
  if (stream->is_legacy) return fail(cudaErrorStreamCaptureUnsupported);
  if (stream->capture) return fail(cudaErrorIllegalState);
  stream->capture = std::make_shared<Capture>(Capture{++begun, mode, stream});
  captures().insert(stream->capture);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  *pGraph = nullptr;
  std::unique_ptr<CUgraph_st> graph;  // A failed one is freed after the lock.
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(resolve(stream));
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->origin != stream) return fail(capture->spoil(cudaErrorStreamCaptureUnmatched));
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id()) {
    return fail(cudaErrorStreamCaptureWrongThread);
  }
  const bool spoiled = capture->status == cudaStreamCaptureStatusInvalidated;
  const bool joined = is_joined(*capture);
  for (cudaStream_t member : all_streams()) {
    if (member->capture != capture) continue;
    member->capture.reset();
    member->last_nodes.clear();
  }
  captures().erase(capture);
  capture->status = cudaStreamCaptureStatusNone;
  graph = std::move(capture->graph);
  if (spoiled) return fail(cudaErrorStreamCaptureInvalidated);
  if (!joined) return fail(cudaErrorStreamCaptureUnjoined);
  *pGraph = graph.release();
  return cudaSuccess;
}

// CUDA 13 added the parameter for the edges.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** edges,
#endif
                                     size_t* count) {
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(resolve(stream));
  *status = stream->capture ? stream->capture->status : cudaStreamCaptureStatusNone;
  if (!stream->capture) return cudaSuccess;
  if (id != nullptr) *id = stream->capture->id;
  if (graph != nullptr) *graph = stream->capture->graph.get();
  if (dependencies != nullptr) *dependencies = stream->last_nodes.data();
#if CUDART_VERSION >= 13000
  if (edges != nullptr) *edges = nullptr;
#endif
  if (count != nullptr) *count = stream->last_nodes.size();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return cudaStreamGetCaptureInfo(stream, pCaptureStatus);
}

}  // extern "C"
