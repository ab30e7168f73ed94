// What the files of the emulated CUDA runtime share.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "emulator.h"

// Returns from a CUDA call with the error, if `expression` gives one.
#define RETURN_IF_ERROR(expression)                                   \
  do {                                                                \
    if (const cudaError_t error = (expression); error != cudaSuccess) \
      return emulator::fail(error);                                   \
  } while (false)

namespace emulator {

// Threads may still run when the process exits, so shared state is never destroyed.
template <class T>
T& immortal() {
  static T* const value = new T;
  return *value;
}

// errors.cpp

// Makes `error` the thread's last error, and returns it.
cudaError_t fail(cudaError_t error);
[[noreturn]] void not_emulated(const std::string& what);
// After a kernel has failed, every call that touches a device fails.
void set_sticky_error(const std::string& why);
cudaError_t sticky_error();

// devices.cpp

constexpr int kMaxDevices = 64;
constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kDeviceMemory = 16384 * kMiB;
constexpr std::size_t kPageSize = 2 * kMiB;
constexpr int kClockKilohertz = 1000000;

int host_device_count();
std::string device_uuid(int physical);
std::string pci_bus_id(int physical);
// Reads CUDA_VISIBLE_DEVICES, once. Fails in a child that was forked after that.
cudaError_t initialize();
cudaError_t check_device(int device);
int current_device();
// Gives the process a context on the current device, as nearly every CUDA call does.
cudaError_t use_context();
bool has_context(int device);
bool thread_has_context();

// usage.cpp

struct ProcessUsage {
  int pid;
  std::size_t bytes;
};

// Counts bytes of a device as this process's, unless the device has no room for them.
bool reserve_memory(int physical, std::size_t bytes);
void release_memory(int physical, std::size_t bytes);
// What each process of the emulated host holds on a device.
std::vector<ProcessUsage> memory_by_process(int physical);
std::size_t memory_in_use(int physical);

// memory.cpp

inline std::size_t whole_pages(std::size_t bytes) {
  return (bytes + kPageSize - 1) / kPageSize * kPageSize;
}

inline char* as_device_pointer(void* host) {
  return reinterpret_cast<char*>(reinterpret_cast<std::size_t>(host) | kDeviceBit);
}

void add_allocation(const Allocation& allocation);
void remove_allocation(const void* base);

// streams.cpp

cudaError_t synchronize_device(int device);

// capture.cpp

// For a call that CUDA forbids while a capture is under way: fails, and spoils that capture.
cudaError_t check_no_capture();

}  // namespace emulator
