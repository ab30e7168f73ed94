// Streams, and the captures that turn their work into graphs. All need `lock_streams()`.
#pragma once

#include <set>
#include <thread>
#include <vector>

#include "queue.h"

struct CUgraphNode_st {
  std::function<emulator::Job()> make_job;
  std::vector<cudaGraphNode_t> dependencies;
  // Nodes from different streams may run at the same time in a replay.
  const void* stream;
};

struct CUgraph_st {
  // In the order of capture, so each follows its dependencies.
  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;
  std::vector<std::shared_ptr<CUuserObject_st>> user_objects;
};

namespace emulator {

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  cudaStream_t origin;
  std::thread::id thread = std::this_thread::get_id();
  std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusActive;

  // Makes the capture fail at its end, and returns `error`.
  cudaError_t spoil(cudaError_t error) {
    if (status == cudaStreamCaptureStatusActive) status = cudaStreamCaptureStatusInvalidated;
    return error;
  }
};

}  // namespace emulator

struct CUstream_st {
  int device;
  unsigned flags;
  int priority;
  bool is_legacy = false;
  std::shared_ptr<emulator::Queue> queue = std::make_shared<emulator::Queue>();
  std::shared_ptr<emulator::Capture> capture{};
  // Under capture, the nodes on which the next one will depend.
  std::vector<cudaGraphNode_t> last_nodes{};
};

namespace emulator {

const std::set<cudaStream_t>& all_streams();

// Replaces a handle by its stream: the null handle stands for the current device's legacy stream.
cudaError_t resolve(cudaStream_t& stream);

// Resolves a stream that is about to get work, and puts it behind the streams that it implicitly
// follows: the legacy stream and the blocking streams of a device wait for each other.
cudaError_t prepare(cudaStream_t& stream);

}  // namespace emulator
