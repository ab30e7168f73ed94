// The calls of CUDA's driver API that torch makes. The two APIs number their errors alike.
#include <cuda.h>
#include <dlfcn.h>

#include <array>

#include "runtime.h"

struct CUctx_st {};

namespace emulator {
namespace {

std::array<CUctx_st, kMaxDevices> primary_contexts;

CUresult result(cudaError_t error) { return static_cast<CUresult>(error); }

// Takes the newest form of a call that has several, as the header's macros do.
void* find_driver_call(const std::string& name) {
  void* call = dlsym(RTLD_DEFAULT, (name + "_v2").c_str());
  return call != nullptr ? call : dlsym(RTLD_DEFAULT, name.c_str());
}

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr,
                                             unsigned /*cudaVersion*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* driverStatus) {
  *funcPtr = find_driver_call(symbol);
  if (driverStatus != nullptr) {
    *driverStatus =
        *funcPtr != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** funcPtr, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* driverStatus) {
  return cudaGetDriverEntryPointByVersion(symbol, funcPtr, CUDART_VERSION, flags, driverStatus);
}

CUresult cuInit(unsigned /*Flags*/) { return result(initialize()); }

CUresult cuDriverGetVersion(int* driverVersion) {
  return result(cudaDriverGetVersion(driverVersion));
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  *pStr = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) { return result(cudaGetDeviceCount(count)); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return result(check_device(ordinal));
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev) {
  switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      *pi = 1;
      return result(check_device(dev));
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
      *pi = 0;
      return result(check_device(dev));
    default:
      return result(cudaDeviceGetAttribute(pi, static_cast<cudaDeviceAttr>(attrib), dev));
  }
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active) {
  if (const cudaError_t error = check_device(dev); error != cudaSuccess) return result(error);
  *flags = 0;
  *active = has_context(dev) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  *pctx = thread_has_context() ? &primary_contexts[current_device()] : nullptr;
  return result(initialize());
}

}  // extern "C"
