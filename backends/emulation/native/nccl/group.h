// Groups. Every call that may wait for a peer leaves its work in the thread's group, and the end of
// the outermost group does it: on the caller's thread, or on a new one if it must not block.
#pragma once

#include <functional>

#include "errors.h"
#include "plan.h"

namespace emulator::nccl {

// Runs `body` inside a group, which fails as a whole if `body` does. Gives ncclInProgress if that
// ended the outermost group and its work goes on in the background.
ncclResult_t in_group(const std::function<void()>& body);
// Like `in_group`, for a call on one communicator. If that is nonblocking, an error sticks to it.
ncclResult_t in_group(ncclComm_t handle, const std::function<void(const Comm&)>& body);

// NCCL gives ncclSuccess from some calls although their work is still in progress.
inline ncclResult_t hiding_progress(ncclResult_t result) {
  return result == ncclInProgress ? ncclSuccess : result;
}

// These are for the bodies of `in_group`.
Plan& plan_for(const Comm& comm);
void defer(const Comm& comm, std::function<void()> task);
// The end of a communicator, which blocks in either mode.
void defer_teardown(const Comm& comm, std::function<void()> task);

}  // namespace emulator::nccl
