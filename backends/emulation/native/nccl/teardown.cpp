// The calls that end a communicator, or take it out of use.
#include "group.h"

namespace emulator::nccl {
namespace {

// Even an aborted kernel has to run, so this hangs if its stream is stuck on something else.
void drain(Communicator& comm) {
  comm.kernels.await_kernels();
  comm.kernels.await_graphs();
}

void end(const Comm& comm, Presence farewell) {
  defer_teardown(comm, [=] {
    drain(*comm);
    comm->release(comm->aborted ? Presence::kAborted : farewell);
  });
}

}  // namespace
}  // namespace emulator::nccl

using namespace emulator::nccl;

extern "C" {

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return in_group(comm, [](const Comm& found) {
    if (found->finalized.exchange(true)) {
      refuse(ncclInvalidArgument, "The communicator was already finalized or revoked");
    }
    defer(found, [found] { drain(*found); });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return in_group([&] { end(Communicator::find_ready(comm), Presence::kDestroyed); });
}

// The flag goes up at once, so a group can abort communicators whose kernels block each other.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return in_group([&] {
    const Comm found = Communicator::find(comm);
    found->raise_abort_flag();
    defer_teardown(found, [found] { found->interrupt(); });
    end(found, Presence::kAborted);
  });
}

#ifdef NCCL_REVOKE_DEFAULT
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) {
  if (comm == nullptr) return ncclSuccess;
  return in_group([&] {
    const Comm found = Communicator::find(comm);
    if (revokeFlags != NCCL_REVOKE_DEFAULT) {
      refuse(ncclInvalidArgument, "Invalid revokeFlags ", revokeFlags);
    }
    if (found->finalized.exchange(true)) {
      refuse(ncclInvalidArgument, "The communicator was already finalized or revoked");
    }
    found->revoked = true;
    found->interrupt();
    defer(found, [found] { found->recover(); });
  });
}
#endif

#ifdef NCCL_SUSPEND_MEM
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  return in_group([&] {
    const Comm found = Communicator::find_ready(comm);
    if ((flags & NCCL_SUSPEND_MEM) == 0) return;
    defer(found, [found] {
      if (found->is_suspended()) refuse(ncclInvalidUsage, "The communicator is already suspended");
      found->kernels.await_kernels();
      found->meet("ncclCommSuspend");
      found->hold_memory(kPersistentBytes);
    });
  });
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return in_group([&] {
    const Comm found = Communicator::find_ready(comm);
    defer(found, [found] {
      if (!found->is_suspended()) refuse(ncclInvalidUsage, "The communicator is not suspended");
      found->hold_memory(kPersistentBytes + kSuspendableBytes);
      found->meet("ncclCommResume");
    });
  });
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  return result_of([&] {
    const Comm found = Communicator::find_ready(comm);
    require_pointer(value, "value");
    const std::map<ncclCommMemStat_t, uint64_t> stats = {
        {ncclStatGpuMemSuspend, kSuspendableBytes},
        {ncclStatGpuMemSuspended, found->is_suspended() ? 1 : 0},
        {ncclStatGpuMemPersist, kPersistentBytes},
        {ncclStatGpuMemTotal, kPersistentBytes + kSuspendableBytes},
    };
    if (!stats.contains(stat)) refuse(ncclInvalidArgument, "Invalid statistic ", stat);
    *value = stats.at(stat);
  });
}
#endif

}  // extern "C"
