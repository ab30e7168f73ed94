// Checking, allocating and registering buffers. To register one changes nothing about its use.
#include "buffers.h"

#include "emulator.h"
#include "group.h"

namespace emulator::nccl {
namespace {

using Handles = std::set<void*> Communicator::*;

void* add_handle(Communicator& comm, Handles handles) {
  const std::lock_guard lock(comm.mutex);
  return *(comm.*handles).insert(new_handle()).first;
}

bool remove_handle(Communicator& comm, Handles handles, void* handle) {
  const std::lock_guard lock(comm.mutex);
  return (comm.*handles).erase(handle) > 0;
}

// NCCL allocates through the driver, which a capture allows.
void despite_capture(const std::function<cudaError_t()>& call) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t error = call();
  cudaThreadExchangeStreamCaptureMode(&mode);
  check_cuda(error);
}

}  // namespace

char* checked_buffer(const Communicator& comm, const char* name, const void* buffer,
                     std::size_t bytes) {
  const auto* start = static_cast<const char*>(buffer);
  // A buffer may span mappings that lie end to end.
  for (std::size_t checked = 0; checked < bytes;) {
    const auto found = find_allocation(start + checked);
    if (!found && checked == 0) {
      refuse(ncclInvalidArgument, name, " ", buffer, " is not a valid device pointer");
    }
    if (!found) {
      refuse(ncclInvalidArgument, name, " needs ", bytes, " bytes, and its allocation has ",
             checked);
    }
    if (found->type == cudaMemoryTypeDevice && found->device != comm.device) {
      refuse(ncclInvalidArgument, name, " is on device ", found->device,
             ", and the communicator on device ", comm.device);
    }
    checked = found->base + found->size - start;
  }
  return static_cast<char*>(host_view(buffer));
}

}  // namespace emulator::nccl

using namespace emulator::nccl;

extern "C" {

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return result_of([&] {
    require_pointer(ptr, "ptr");
    despite_capture([&] { return cudaMalloc(ptr, size); });
  });
}

ncclResult_t ncclMemFree(void* ptr) {
  return result_of([&] {
    const auto found = emulator::find_allocation(ptr);
    if (ptr != nullptr && !found) refuse(ncclInvalidArgument, ptr, " is not from ncclMemAlloc");
    if (found) despite_capture([&] { return cudaFree(ptr); });
  });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle) {
  return result_of([&] {
    const Comm found = Communicator::find(comm);
    require_pointer(handle, "handle");
    checked_buffer(*found, "buff", buff, size);
    *handle = add_handle(*found, &Communicator::registrations);
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return result_of([&] {
    const Comm found = Communicator::find(comm);
    if (handle != nullptr && !remove_handle(*found, &Communicator::registrations, handle)) {
      refuse(ncclInvalidUsage, "Deregister: Could not find handle");
    }
  });
}

#ifdef NCCL_WIN_DEFAULT
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int /*winFlags*/) {
  return hiding_progress(in_group([&] {
    require_pointer(win, "win");
    *win = nullptr;
    const Comm found = Communicator::find_ready(comm);
    if (size == 0) refuse(ncclInvalidArgument, "A window cannot be empty");
    checked_buffer(*found, "buff", buff, size);
    defer(found, [found, win] {
      found->meet("ncclCommWindowRegister");
      *win = static_cast<ncclWindow_t>(add_handle(*found, &Communicator::windows));
    });
  }));
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  return result_of([&] {
    const Comm found = Communicator::find(comm);
    if (win != nullptr && !remove_handle(*found, &Communicator::windows, win)) {
      refuse(ncclInvalidArgument, "The window is unknown to this communicator");
    }
  });
}
#endif

}  // extern "C"
