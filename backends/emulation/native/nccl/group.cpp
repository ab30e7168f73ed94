#include "group.h"

#include <pthread.h>

#include <algorithm>
#include <thread>
#include <utility>

namespace emulator::nccl {
namespace {

// What a group has for one communicator.
struct Share {
  Comm comm;
  std::vector<std::function<void()>> tasks{};
  std::unique_ptr<Plan> plan{};
  bool tears_down = false;
};

using Shares = std::vector<Share>;

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  Shares shares;
};

// On the heap while it is open: torch ends communicators in destructors that run after those of
// thread-local objects.
thread_local Group* open_group = nullptr;

Share& share_of(const Comm& comm) {
  Shares& shares = open_group->shares;
  const auto found = std::ranges::find(shares, comm, &Share::comm);
  return found != shares.end() ? *found : shares.emplace_back(Share{comm});
}

Share& share_in_same_mode(const Comm& comm) {
  for (const Share& share : open_group->shares) {
    if (share.tears_down || share.comm->config.blocking == comm->config.blocking) continue;
    refuse(ncclInvalidArgument,
           "Blocking and nonblocking communicators are not allowed in the same group.");
  }
  return share_of(comm);
}

// Several ranks of one communicator may be in the group, so each share waits on its own thread.
void do_host_work(const Shares& shares) {
  std::vector<const Share*> busy;
  for (const Share& share : shares) {
    if (!share.tasks.empty() || (share.plan && !share.plan->is_connected())) busy.push_back(&share);
  }
  std::atomic<ncclResult_t> first_error = ncclSuccess;
  const auto work = [&](const Share* share) {
    const ncclResult_t result = result_of([&] {
      for (const auto& task : share->tasks) task();
      if (share->plan) share->plan->connect();
    });
    ncclResult_t none = ncclSuccess;
    if (result == ncclSuccess || !first_error.compare_exchange_strong(none, result)) return;
    for (const Share* other : busy) {
      if (other != share) other->comm->raise_abort_flag();
    }
  };
  if (!busy.empty()) {
    std::vector<std::jthread> threads;
    for (const Share* share : std::span(busy).subspan(1)) threads.emplace_back(work, share);
    work(busy[0]);
  }
  if (first_error != ncclSuccess) throw Error{first_error};
}

// Kernels that share a stream run one after the other, so all ranks need the same order.
void execute(Shares& shares, bool on_own_thread) {
  do_host_work(shares);
  std::ranges::sort(shares, {}, [](const Share& share) {
    return std::pair(share.comm->token, share.comm->rank);
  });
  for (Share& share : shares) {
    if (!share.plan) continue;
    if (on_own_thread) check_cuda(cudaSetDevice(share.comm->device));
    const DeviceGuard guard(share.comm->device);
    share.plan->launch();
  }
}

void set_states(const Shares& shares, ncclResult_t state) {
  for (const Share& share : shares) {
    if (!share.comm->config.blocking && !share.tears_down) share.comm->state = state;
  }
}

void execute_in_background(Shares shares) {
  std::promise<void> done;
  PendingGroup pending{{}, done.get_future()};
  for (const Share& share : shares) pending.comms.push_back(share.comm);
  for (const Share& share : shares) share.comm->set_pending_group(pending);
  set_states(shares, ncclInProgress);
  std::thread([shares = std::move(shares), done = std::move(done), end = pending.end]() mutable {
    pthread_setname_np(pthread_self(), "nccl-group");
    const ncclResult_t result = result_of([&] { execute(shares, true); });
    // Before the program hears of the end, so that its next abort spares the other communicators.
    for (const Share& share : shares) share.comm->set_pending_group({{}, end});
    set_states(shares, result);
    done.set_value();
  }).detach();
}

ncclResult_t submit(Shares shares) {
  const bool blocks = shares.empty() || std::ranges::any_of(shares, [](const Share& share) {
                        return share.tears_down || share.comm->config.blocking;
                      });
  if (blocks) {
    const ncclResult_t result = result_of([&] { execute(shares, false); });
    set_states(shares, result);
    return result;
  }
  execute_in_background(std::move(shares));
  return ncclInProgress;
}

// The group, if this ends the outermost one.
std::unique_ptr<Group> leave_group() {
  if (open_group == nullptr) refuse(ncclInvalidUsage, "ncclGroupEnd: not in a group call.");
  if (--open_group->depth > 0) return nullptr;
  std::unique_ptr<Group> group(std::exchange(open_group, nullptr));
  if (group->error != ncclSuccess) {
    set_states(group->shares, group->error);
    throw Error{group->error};
  }
  return group;
}

// Nominal, in microseconds: a fixed latency, and 100 GB/s.
float estimate(const Operations& operations) {
  std::size_t bytes = 0;
  for (const Transfer& transfer : operations.transfers) bytes += transfer.bytes;
  for (const Collective& collective : operations.collectives) {
    bytes += collective.signature.count * size_of(collective.signature.type);
  }
  return 10 + static_cast<float>(bytes) / 1e5F;
}

}  // namespace

ncclResult_t in_group(const std::function<void()>& body) {
  ncclGroupStart();
  const ncclResult_t result = result_of(body);
  if (result != ncclSuccess) open_group->error = result;
  const ncclResult_t ending = ncclGroupEnd();
  return result != ncclSuccess ? result : ending;
}

ncclResult_t in_group(ncclComm_t handle, const std::function<void(const Comm&)>& body) {
  return in_group([&] {
    const Comm comm = Communicator::find(handle);
    const ncclResult_t result = result_of([&] {
      comm->require_ready();
      body(comm);
    });
    if (result == ncclSuccess) return;
    if (!comm->config.blocking && !comm->revoked) comm->state = result;
    throw Error{result};
  });
}

Plan& plan_for(const Comm& comm) {
  std::unique_ptr<Plan>& plan = share_in_same_mode(comm).plan;
  if (!plan) plan = std::make_unique<Plan>(comm);
  return *plan;
}

void defer(const Comm& comm, std::function<void()> task) {
  share_in_same_mode(comm).tasks.push_back(std::move(task));
}

void defer_teardown(const Comm& comm, std::function<void()> task) {
  Share& share = share_of(comm);
  share.tasks.push_back(std::move(task));
  share.plan.reset();
  share.tears_down = true;
}

}  // namespace emulator::nccl

using namespace emulator::nccl;

extern "C" {

ncclResult_t ncclGroupStart() {
  if (open_group == nullptr) open_group = new Group;
  ++open_group->depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return result_of([] {
    const auto group = leave_group();
    return group ? submit(std::move(group->shares)) : ncclSuccess;
  });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo) {
  if (simInfo == nullptr) return ncclGroupEnd();
  return result_of([&] {
    const auto group = leave_group();
    if (!group) return ncclSuccess;
    const ncclSimInfo_t initialized = NCCL_SIM_INFO_INITIALIZER;
    if (simInfo->magic != initialized.magic) {
      refuse(ncclInvalidArgument,
             "ncclSimInfo_t argument not initialized via NCCL_SIM_INFO_INITIALIZER");
    }
    for (Share& share : group->shares) {
      if (share.plan) simInfo->estimatedTime = estimate(share.plan->operations);
      share.plan.reset();
    }
    return submit(std::move(group->shares));
  });
}

}  // extern "C"
