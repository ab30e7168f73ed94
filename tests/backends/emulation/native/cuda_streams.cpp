#include <stdexcept>
#include <string>

#include "cuda_gate.h"

using emulator::launch;

CASE(cuda_stream_runs_in_order_and_spares_the_host) {
  cudaStream_t stream = new_stream();
  Gate gate(stream);
  std::string order;
  for (const char step : {'a', 'b', 'c'}) launch(stream, [&, step] { order += step; });
  CHECK(cudaStreamQuery(stream) == cudaErrorNotReady);
  CHECK(!emulator::run_if_idle(stream, [] {}));
  gate.open();
  CHECK(cudaStreamSynchronize(stream) == cudaSuccess);
  CHECK(order == "abc");
}

CASE(cuda_side_stream_passes_a_stuck_one) {
  cudaStream_t side = new_stream();
  Gate gate(nullptr);
  bool ran = false;
  launch(side, [&] { ran = true; });
  CHECK(cudaStreamSynchronize(side) == cudaSuccess && ran);
  gate.open();
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
}

CASE(cuda_blocking_stream_follows_the_legacy_stream) {
  cudaStream_t blocking = new_stream(cudaStreamDefault);
  Gate gate(nullptr);
  std::string order;
  launch(nullptr, [&] { order += 'a'; });
  launch(blocking, [&] { order += 'b'; });
  launch(nullptr, [&] { order += 'c'; });
  gate.open();
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(order == "abc");
}

CASE(cuda_wait_is_for_the_record_that_came_before_it) {
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  cudaEvent_t event = new_event();
  CHECK(cudaEventQuery(event) == cudaSuccess);
  Gate gate(first);
  CHECK(cudaEventRecord(event, first) == cudaSuccess);
  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  CHECK(cudaStreamWaitEvent(second, event, 0) == cudaSuccess);
  CHECK(cudaEventRecord(event, new_stream()) == cudaSuccess);
  CHECK(cudaEventSynchronize(event) == cudaSuccess);
  CHECK(cudaStreamQuery(second) == cudaErrorNotReady);
  gate.open();
  CHECK(cudaStreamSynchronize(second) == cudaSuccess);
  CHECK(cudaEventDestroy(event) == cudaSuccess);
}

CASE(cuda_destroyed_stream_finishes_its_work) {
  cudaStream_t stream = new_stream();
  Gate gate(stream);
  bool ran = false;
  launch(stream, [&] { ran = true; });
  CHECK(cudaStreamDestroy(stream) == cudaSuccess);
  gate.open();
  CHECK(cudaDeviceSynchronize() == cudaSuccess && ran);
}

CASE(cuda_failed_kernel_spoils_every_later_call) {
  launch(nullptr, [] { throw std::runtime_error("on purpose"); });
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, 8) == cudaErrorAssert);
}

CASE(cuda_graph_runs_at_each_replay_and_not_at_capture) {
  cudaStream_t origin = new_stream();
  cudaStream_t side = new_stream();
  cudaEvent_t event = new_event();
  std::string order;
  CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal) == cudaSuccess);
  launch(origin, [&] { order += 'a'; });
  cudaEventRecord(event, origin);
  cudaStreamWaitEvent(side, event, 0);
  launch(side, [&] { order += 'b'; });
  cudaEventRecord(event, side);
  cudaStreamWaitEvent(origin, event, 0);
  launch(origin, [&] { order += 'c'; });
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(origin, &graph) == cudaSuccess);
  CHECK(order.empty());
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  for (int replay = 0; replay < 2; ++replay) {
    CHECK(cudaGraphLaunch(executable, origin) == cudaSuccess);
  }
  CHECK(cudaStreamSynchronize(origin) == cudaSuccess);
  CHECK(order == "abcabc");
  CHECK(cudaGraphExecDestroy(executable) == cudaSuccess);
  CHECK(cudaEventDestroy(event) == cudaSuccess);
}

CASE(cuda_capture_fails_with_a_stream_left_unjoined) {
  cudaStream_t origin = new_stream();
  cudaStream_t side = new_stream();
  cudaEvent_t event = new_event();
  cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal);
  cudaEventRecord(event, origin);
  cudaStreamWaitEvent(side, event, 0);
  launch(side, [] {});
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(origin, &graph) == cudaErrorStreamCaptureUnjoined);
  CHECK(cudaEventDestroy(event) == cudaSuccess);
}

CASE(cuda_allocating_spoils_a_capture) {
  cudaStream_t stream = new_stream();
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, 8) == cudaErrorStreamCaptureUnsupported);
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
}
