// The devices: which are visible, which is current, where the process has a context.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <sstream>

#include "runtime.h"

namespace emulator {
namespace {

// A context takes memory, which is how programs notice one on a foreign device.
constexpr std::size_t kContextMemory = 256 * kMiB;
constexpr int kLeastPriority = 0;
constexpr int kGreatestPriority = -5;

thread_local int current = 0;
thread_local bool bound = false;
std::atomic<bool> forked{false};
std::array<std::atomic<bool>, kMaxDevices> contexts{};

// An index, or the start of one UUID. Anything else gives -1.
int parse_device(const std::string& word) {
  int found = -1;
  if (word.starts_with("GPU-")) {
    for (int physical = 0; physical < host_device_count(); ++physical) {
      if (!device_uuid(physical).starts_with(word)) continue;
      if (found >= 0) return -1;
      found = physical;
    }
    return found;
  }
  return std::istringstream(word) >> found && found < host_device_count() ? found : -1;
}

std::vector<int> read_visible_devices() {
  std::vector<int> devices;
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");
  if (setting == nullptr) {
    for (int physical = 0; physical < host_device_count(); ++physical) devices.push_back(physical);
    return devices;
  }
  std::istringstream words(setting);
  for (std::string word; std::getline(words >> std::ws, word, ',');) {
    // The list ends at its first invalid entry, and a repeated entry voids it.
    const int physical = parse_device(word);
    if (physical < 0) break;
    if (std::ranges::count(devices, physical) > 0) return {};
    devices.push_back(physical);
  }
  return devices;
}

struct Visible {
  std::vector<int> devices = read_visible_devices();
  Visible() {
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
  }
};

const std::vector<int>& visible() { return immortal<Visible>().devices; }

cudaDeviceProp properties(int physical) {
  cudaDeviceProp p{};
  std::snprintf(p.name, sizeof p.name, "c10d-cts emulated GPU");
  p.uuid.bytes[0] = static_cast<char>(physical + 1);
  p.pciBusID = physical + 1;
  // An H100's limits, so that torch takes the paths that it takes on current hardware.
  const char* setting = std::getenv("C10D_CTS_EMULATED_CAPABILITY");
  const auto capability =
      static_cast<int>(setting != nullptr ? std::strtol(setting, nullptr, 10) : 90);
  p.major = capability / 10;
  p.minor = capability % 10;
  p.totalGlobalMem = kDeviceMemory;
  p.multiProcessorCount = 132;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 2147483647;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 49152;
  p.sharedMemPerBlockOptin = 232448;
  p.sharedMemPerMultiprocessor = 233472;
  p.l2CacheSize = 50 * kMiB;
  p.memoryBusWidth = 5120;
  p.concurrentKernels = p.unifiedAddressing = p.streamPrioritiesSupported = 1;
  p.hostRegisterSupported = p.canUseHostPointerForRegisteredMem = 1;
  return p;
}

}  // namespace

int host_device_count() {
  const char* setting = std::getenv("C10D_CTS_EMULATED_DEVICES");
  const long count = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return static_cast<int>(std::clamp<long>(count, 0, kMaxDevices));
}

std::string device_uuid(int physical) {
  char text[48];
  std::snprintf(text, sizeof text, "GPU-%02x000000-0000-0000-0000-000000000000", physical + 1);
  return text;
}

std::string pci_bus_id(int physical) {
  char text[24];
  std::snprintf(text, sizeof text, "0000:%02X:00.0", physical + 1);
  return text;
}

cudaError_t initialize() {
  if (forked) return cudaErrorInitializationError;
  return visible().empty() ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t check_device(int device) {
  if (const cudaError_t error = initialize(); error != cudaSuccess) return error;
  return device >= 0 && device < std::ssize(visible()) ? cudaSuccess : cudaErrorInvalidDevice;
}

int physical_device(int device) { return visible().at(device); }

int current_device() { return current; }

cudaError_t use_context() {
  if (const cudaError_t error = initialize(); error != cudaSuccess) return error;
  if (!contexts[current]) {
    static std::mutex creating;
    const std::lock_guard lock(creating);
    if (!contexts[current] && !reserve_memory(physical_device(current), kContextMemory)) {
      return cudaErrorMemoryAllocation;
    }
    contexts[current] = true;
  }
  bound = true;
  return sticky_error();
}

bool has_context(int device) { return contexts[device]; }

bool thread_has_context() { return bound; }

}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  RETURN_IF_ERROR(initialize());
  *count = static_cast<int>(visible().size());
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  RETURN_IF_ERROR(initialize());
  *device = current;
  return cudaSuccess;
}

// Since CUDA 12 this makes the context at once. It still works after a kernel has failed.
cudaError_t cudaSetDevice(int device) {
  RETURN_IF_ERROR(check_device(device));
  current = device;
  const cudaError_t error = use_context();
  return error == sticky_error() ? cudaSuccess : fail(error);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  RETURN_IF_ERROR(check_device(device));
  *prop = properties(physical_device(device));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  RETURN_IF_ERROR(check_device(device));
  const cudaDeviceProp p = properties(physical_device(device));
  const std::pair<cudaDeviceAttr, std::size_t> known[] = {
      {cudaDevAttrClockRate, kClockKilohertz},
      {cudaDevAttrMemoryClockRate, kClockKilohertz},
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
      {cudaDevAttrGlobalMemoryBusWidth, p.memoryBusWidth},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrPciBusId, p.pciBusID},
      {cudaDevAttrPciDeviceId, p.pciDeviceID},
      {cudaDevAttrPciDomainId, p.pciDomainID},
      {cudaDevAttrWarpSize, p.warpSize},
  };
  for (const auto& [name, answer] : known) {
    if (name != attr) continue;
    *value = static_cast<int>(answer);
    return cudaSuccess;
  }
  not_emulated("cudaDeviceGetAttribute of attribute " + std::to_string(attr));
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  RETURN_IF_ERROR(check_device(device));
  std::snprintf(pciBusId, len, "%s", pci_bus_id(physical_device(device)).c_str());
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  RETURN_IF_ERROR(use_context());
  if (leastPriority != nullptr) *leastPriority = kLeastPriority;
  if (greatestPriority != nullptr) *greatestPriority = kGreatestPriority;
  return cudaSuccess;
}

// As on a host with no NVLink, a kernel cannot reach another device's memory. Copies can.
cudaError_t cudaDeviceCanAccessPeer(int* canAccessPeer, int device, int peerDevice) {
  RETURN_IF_ERROR(check_device(device));
  RETURN_IF_ERROR(check_device(peerDevice));
  *canAccessPeer = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned /*flags*/) {
  RETURN_IF_ERROR(check_device(peerDevice));
  return fail(cudaErrorPeerAccessUnsupported);
}

// CUDA documents that these do nothing unless a profiler is attached.
cudaError_t cudaProfilerStart() { return cudaSuccess; }

cudaError_t cudaProfilerStop() { return cudaSuccess; }

}  // extern "C"
