// The driver's virtual memory calls, as far as the allocator's expandable segments need them.
// Pages get their contents anew at each mapping, and cannot be shared.
#include <cuda.h>
#include <sys/mman.h>

#include "runtime.h"

namespace emulator {
namespace {

struct Pages {
  int device;
  std::size_t size;
  bool was_mapped = false;
};

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

void* remap(void* where, std::size_t size, int access) {
  const int flags =
      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (where != nullptr ? MAP_FIXED : 0);
  return mmap(where, size, access, flags, -1, 0);
}

}  // namespace
}  // namespace emulator

using namespace emulator;

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* /*prop*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *granularity = kPageSize;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* ptr, size_t size, size_t /*alignment*/,
                             CUdeviceptr /*addr*/, unsigned long long /*flags*/) {
  void* range = remap(nullptr, size, PROT_NONE);
  if (range == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *ptr = reinterpret_cast<CUdeviceptr>(as_device_pointer(range));
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
  return munmap(host_view(pointer(ptr)), size) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* prop, unsigned long long /*flags*/) {
  const int device = prop->location.id;
  if (check_device(device) != cudaSuccess) return CUDA_ERROR_INVALID_DEVICE;
  if (size != whole_pages(size)) return CUDA_ERROR_INVALID_VALUE;
  if ((prop->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) != 0) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!reserve_memory(physical_device(device), size)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new Pages{device, size});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto* pages = reinterpret_cast<Pages*>(handle);
  release_memory(physical_device(pages->device), pages->size);
  delete pages;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t /*offset*/,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  auto* pages = reinterpret_cast<Pages*>(handle);
  if (pages->was_mapped) not_emulated("a second cuMemMap of one allocation");
  pages->was_mapped = true;
  add_allocation({static_cast<char*>(pointer(ptr)), size, pages->device, cudaMemoryTypeDevice});
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc* /*desc*/,
                        size_t /*count*/) {
  const int failed = mprotect(host_view(pointer(ptr)), size, PROT_READ | PROT_WRITE);
  return failed != 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) {
  for (CUdeviceptr next = ptr; next < ptr + size;) {
    const auto piece = find_allocation(pointer(next));
    if (!piece) return CUDA_ERROR_INVALID_VALUE;
    remove_allocation(piece->base);
    next += piece->size;
  }
  const void* range = remap(host_view(pointer(ptr)), size, PROT_NONE);
  return range == MAP_FAILED ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

}  // extern "C"
