// The part of NVML by which torch counts devices and lists their processes. It sees all devices of
// the host, whatever CUDA_VISIBLE_DEVICES says. No wheel has its header.
#include <strings.h>

#include <array>
#include <cstdio>

#include "runtime.h"

namespace emulator {
namespace {

enum Status : int {
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kTooSmall = 7
};

struct Device {};

struct Memory {
  unsigned long long total, free, used;
};

struct Process {
  unsigned pid;
  unsigned long long bytes;
};

struct ProcessWithInstances {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance = -1U;
  unsigned compute_instance = -1U;
};

std::array<Device, kMaxDevices> devices;

int index_of(const Device* device) { return static_cast<int>(device - devices.data()); }

template <class Entry>
Status list_processes(const Device* device, unsigned* count, Entry* entries) {
  const std::vector<ProcessUsage> found = memory_by_process(index_of(device));
  const bool fits = found.size() <= *count;
  *count = found.size();
  if (!fits) return kTooSmall;
  for (const ProcessUsage& process : found) {
    *entries++ = {static_cast<unsigned>(process.pid), process.bytes};
  }
  return kSuccess;
}

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" {

int nvmlInit() { return kSuccess; }

int nvmlInit_v2() { return kSuccess; }

int nvmlInitWithFlags(unsigned /*flags*/) { return kSuccess; }

int nvmlShutdown() { return kSuccess; }

int nvmlSystemGetCudaDriverVersion_v2(int* version) { return cudaDriverGetVersion(version); }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = host_device_count();
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(int index, void** device) {
  if (index < 0 || index >= host_device_count()) return kInvalidArgument;
  *device = &devices[index];
  return kSuccess;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** device) {
  const std::string id = bus_id;
  for (int index = 0; index < host_device_count(); ++index) {
    // The domain has four digits or eight.
    const std::string own = pci_bus_id(index);
    if (id.size() < own.size()) break;
    if (strcasecmp(id.substr(id.size() - own.size()).c_str(), own.c_str()) != 0) continue;
    return nvmlDeviceGetHandleByIndex_v2(index, device);
  }
  return kNotFound;
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned size) {
  const std::string text = device_uuid(index_of(static_cast<Device*>(device)));
  std::snprintf(uuid, size, "%s", text.c_str());
  return text.size() < size ? kSuccess : kTooSmall;
}

int nvmlDeviceGetMemoryInfo(void* device, void* memory) {
  const std::size_t used = memory_in_use(index_of(static_cast<Device*>(device)));
  *static_cast<Memory*>(memory) = {kDeviceMemory, kDeviceMemory - used, used};
  return kSuccess;
}

int nvmlDeviceGetComputeRunningProcesses(void* device, unsigned* count, void* entries) {
  return list_processes(static_cast<Device*>(device), count, static_cast<Process*>(entries));
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, void* entries) {
  return list_processes(static_cast<Device*>(device), count,
                        static_cast<ProcessWithInstances*>(entries));
}

// What NVML answers on a host with no NVLink.
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }

int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }

}  // extern "C"
