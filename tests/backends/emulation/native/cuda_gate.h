// Holds a stream back until the test lets it go, so that no test depends on time.
#pragma once

#include <future>

#include "check.h"
#include "emulator.h"

class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    CHECK(emulator::launch(stream, [opened = promise_.get_future().share()] { opened.wait(); }) ==
          cudaSuccess);
  }

  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
};

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, flags) == cudaSuccess);
  return stream;
}

inline cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDefault) == cudaSuccess);
  return event;
}
