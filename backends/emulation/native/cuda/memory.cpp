// Device memory and pinned host memory.
#include <sys/mman.h>

#include <map>
#include <mutex>

#include "runtime.h"

namespace emulator {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<const char*, Allocation> by_base;
};

// Pages that are never touched cost nothing.
void* map_pages(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

cudaError_t begin_allocating() {
  const cudaError_t error = use_context();
  return error != cudaSuccess ? error : check_no_capture();
}

// Freeing waits for the device, which is why it hangs behind a stuck collective.
cudaError_t free_allocation(void* pointer, cudaMemoryType type) {
  RETURN_IF_ERROR(begin_allocating());
  if (pointer == nullptr) return cudaSuccess;
  const auto found = find_allocation(pointer);
  if (!found || found->base != pointer || found->type != type) return fail(cudaErrorInvalidValue);
  const bool on_device = type == cudaMemoryTypeDevice;
  RETURN_IF_ERROR(synchronize_device(on_device ? found->device : current_device()));
  remove_allocation(pointer);
  munmap(host_view(pointer), found->size);
  if (on_device) release_memory(physical_device(found->device), whole_pages(found->size));
  return cudaSuccess;
}

}  // namespace

void add_allocation(const Allocation& allocation) {
  auto& all = immortal<Allocations>();
  const std::lock_guard lock(all.mutex);
  all.by_base[allocation.base] = allocation;
}

void remove_allocation(const void* base) {
  auto& all = immortal<Allocations>();
  const std::lock_guard lock(all.mutex);
  all.by_base.erase(static_cast<const char*>(base));
}

std::optional<Allocation> find_allocation(const void* pointer) {
  auto& all = immortal<Allocations>();
  const std::lock_guard lock(all.mutex);
  const auto* byte = static_cast<const char*>(pointer);
  const auto after = all.by_base.upper_bound(byte);
  if (after == all.by_base.begin()) return std::nullopt;
  const Allocation& nearest = std::prev(after)->second;
  return byte < nearest.base + nearest.size ? std::optional(nearest) : std::nullopt;
}

}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  *devPtr = nullptr;
  RETURN_IF_ERROR(begin_allocating());
  if (size == 0) return cudaSuccess;
  const int physical = physical_device(current_device());
  if (size > kDeviceMemory || !reserve_memory(physical, whole_pages(size))) {
    return fail(cudaErrorMemoryAllocation);
  }
  void* pages = map_pages(size);
  if (pages == nullptr) {
    release_memory(physical, whole_pages(size));
    return fail(cudaErrorMemoryAllocation);
  }
  add_allocation({as_device_pointer(pages), size, current_device(), cudaMemoryTypeDevice});
  *devPtr = as_device_pointer(pages);
  return cudaSuccess;
}

cudaError_t cudaFree(void* devPtr) { return free_allocation(devPtr, cudaMemoryTypeDevice); }

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  *pHost = nullptr;
  RETURN_IF_ERROR(begin_allocating());
  if (size == 0) return cudaSuccess;
  *pHost = map_pages(size);
  if (*pHost == nullptr) return fail(cudaErrorMemoryAllocation);
  add_allocation({static_cast<char*>(*pHost), size, current_device(), cudaMemoryTypeHost});
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** ptr, size_t size) {
  return cudaHostAlloc(ptr, size, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void* ptr) { return free_allocation(ptr, cudaMemoryTypeHost); }

cudaError_t cudaHostRegister(void* ptr, size_t size, unsigned /*flags*/) {
  RETURN_IF_ERROR(begin_allocating());
  if (ptr == nullptr || size == 0 || is_device_pointer(ptr)) return fail(cudaErrorInvalidValue);
  auto* base = static_cast<char*>(ptr);
  if (find_allocation(base) || find_allocation(base + size - 1)) {
    return fail(cudaErrorHostMemoryAlreadyRegistered);
  }
  add_allocation({base, size, current_device(), cudaMemoryTypeHost});
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* ptr) {
  RETURN_IF_ERROR(begin_allocating());
  const auto found = find_allocation(ptr);
  if (!found || found->base != ptr || found->type != cudaMemoryTypeHost) {
    return fail(cudaErrorHostMemoryNotRegistered);
  }
  remove_allocation(ptr);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  RETURN_IF_ERROR(initialize());
  *attributes = {};
  const auto found = find_allocation(ptr);
  attributes->type = found ? found->type : cudaMemoryTypeUnregistered;
  attributes->device = found ? found->device : cudaInvalidDeviceId;
  if (found) attributes->devicePointer = const_cast<void*>(ptr);
  if (!is_device_pointer(ptr)) attributes->hostPointer = const_cast<void*>(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  RETURN_IF_ERROR(use_context());
  *total = kDeviceMemory;
  *free = kDeviceMemory - memory_in_use(physical_device(current_device()));
  return cudaSuccess;
}

}  // extern "C"
