// What the emulated CUDA runtime offers to the emulated NCCL and to the ATen kernels, beyond
// CUDA's own API.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#define EMULATOR_API __attribute__((visibility("default")))

namespace emulator {

// Reports a limit or a bug of the emulator itself on stderr, and returns the text with the prefix
// by which the suite tells it from a fault of the code under test.
EMULATOR_API std::string own_fault(const std::string& what);

// The index on the emulated host of a visible device. They differ under CUDA_VISIBLE_DEVICES.
EMULATOR_API int physical_device(int device);

// Device pointers carry this bit, so that host code which follows one crashes, as on hardware.
constexpr std::size_t kDeviceBit = std::size_t{1} << 54;

inline bool is_device_pointer(const void* pointer) {
  return (reinterpret_cast<std::size_t>(pointer) & kDeviceBit) != 0;
}

// The host memory behind a pointer. Host pointers come back as they are.
inline void* host_view(const void* pointer) {
  return reinterpret_cast<void*>(reinterpret_cast<std::size_t>(pointer) & ~kDeviceBit);
}

struct Allocation {
  char* base;
  std::size_t size;
  int device;
  cudaMemoryType type;  // cudaMemoryTypeDevice, or cudaMemoryTypeHost for pinned memory
};

// The live allocation that holds `pointer`. Pageable host memory has none.
EMULATOR_API std::optional<Allocation> find_allocation(const void* pointer);

// A unit of work on a stream. If it throws, the device gets a sticky error, as after a
// device-side assert, and later jobs do not run.
using Job = std::function<void()>;

// Queues `job` on `stream`, whose own thread runs it in order. The job may block. While the
// stream is being captured the job joins the graph, and runs once in every replay.
EMULATOR_API cudaError_t launch(cudaStream_t stream, Job job);

// Like `launch`, for a job that must know the order of its launches. `make` is called, and must not
// call the runtime, each time that the job is queued: now, or in every launch of the graph.
EMULATOR_API cudaError_t launch_made(cudaStream_t stream, std::function<Job()> make);

// Runs `job` on the calling thread if nothing on `stream` is pending or being captured, and says
// whether it did. Exceptions reach the caller.
EMULATOR_API bool run_if_idle(cudaStream_t stream, const Job& job);

// The visible device that owns `stream`. The null stream belongs to the current device.
EMULATOR_API int stream_device(cudaStream_t stream);

}  // namespace emulator
