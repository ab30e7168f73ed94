// Captured graphs, and their replay.
#include <algorithm>
#include <map>

#include "runtime.h"
#include "streams.h"

// The program's references and each graph's share one object, which runs `destroy` at the end.
struct CUuserObject_st {
  std::vector<std::shared_ptr<CUuserObject_st>> program_references;
  std::weak_ptr<CUuserObject_st> self;
};

struct CUgraphExec_st {
  CUgraph_st graph;
  // A queue for each captured stream but the first, whose nodes go to the launch's own.
  std::map<const void*, std::shared_ptr<emulator::Queue>> branches{};
  emulator::Position last_replay{};
};

namespace emulator {
namespace {

void replay(CUgraphExec_st& exec, Queue& main) {
  main.follow(exec.last_replay);
  for (const auto& [stream, branch] : exec.branches) branch->follow(main.end());
  std::map<cudaGraphNode_t, Position> ends;
  for (const auto& node : exec.graph.nodes) {
    const auto branch = exec.branches.find(node->stream);
    Queue& queue = branch == exec.branches.end() ? main : *branch->second;
    for (cudaGraphNode_t dependency : node->dependencies) queue.follow(ends[dependency]);
    queue.push(node->make_job());
    ends[node.get()] = queue.end();
  }
  for (const auto& [stream, branch] : exec.branches) main.follow(branch->end());
  // User objects outlive a replay that is under way.
  if (!exec.graph.user_objects.empty()) main.push([held = exec.graph.user_objects] {});
  exec.last_replay = main.end();
}

// CUDA's way to return a list: the count alone, or as many items as the caller has room for.
void copy_out(const std::vector<cudaGraphNode_t>& items, cudaGraphNode_t* out, size_t* count) {
  *count = out == nullptr ? items.size() : std::min(*count, items.size());
  if (out != nullptr) std::copy_n(items.begin(), *count, out);
}

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* numNodes) {
  if (graph == nullptr) return fail(cudaErrorInvalidValue);
  const Lock lock = lock_streams();
  std::vector<cudaGraphNode_t> all;
  all.reserve(graph->nodes.size());
  for (const auto& node : graph->nodes) all.push_back(node.get());
  copy_out(all, nodes, numNodes);
  return cudaSuccess;
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* pDependencies,
#if CUDART_VERSION >= 13000
                                         cudaGraphEdgeData* edgeData,
#endif
                                         size_t* pNumDependencies) {
  if (node == nullptr) return fail(cudaErrorInvalidValue);
  copy_out(node->dependencies, pDependencies, pNumDependencies);
#if CUDART_VERSION >= 13000
  if (edgeData != nullptr) std::fill_n(edgeData, *pNumDependencies, cudaGraphEdgeData{});
#endif
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  RETURN_IF_ERROR(use_context());
  if (graph == nullptr) return fail(cudaErrorInvalidValue);
  auto* exec = *pGraphExec = new CUgraphExec_st{*graph};
  for (const auto& node : graph->nodes) {
    if (node->stream == graph->nodes[0]->stream || exec->branches.contains(node->stream)) continue;
    exec->branches[node->stream] = std::make_shared<Queue>();
  }
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(pGraphExec, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  if (graphExec == nullptr) return fail(cudaErrorInvalidValue);
  const Lock lock = lock_streams();
  RETURN_IF_ERROR(prepare(stream));
  if (stream->capture) return fail(stream->capture->spoil(cudaErrorStreamCaptureUnsupported));
  replay(*graphExec, *stream->queue);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  if (graph == nullptr) return fail(cudaErrorInvalidValue);
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  if (graphExec == nullptr) return fail(cudaErrorInvalidValue);
  delete graphExec;
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object_out, void* ptr, cudaHostFn_t destroy,
                                 unsigned initialRefcount, unsigned /*flags*/) {
  if (initialRefcount == 0) return fail(cudaErrorInvalidValue);
  const std::shared_ptr<CUuserObject_st> object(new CUuserObject_st, [=](CUuserObject_st* last) {
    delete last;
    destroy(ptr);
  });
  object->self = object;
  object->program_references.assign(initialRefcount, object);
  *object_out = object.get();
  return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  const auto held = object->self.lock();  // `destroy` runs after the lock is released.
  const Lock lock = lock_streams();
  if (count > object->program_references.size()) return fail(cudaErrorInvalidValue);
  object->program_references.resize(object->program_references.size() - count);
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  {
    const Lock lock = lock_streams();
    graph->user_objects.push_back(object->self.lock());
  }
  return flags == cudaGraphUserObjectMove ? cudaUserObjectRelease(object, count) : cudaSuccess;
}

}  // extern "C"
