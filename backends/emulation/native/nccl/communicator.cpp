#include "communicator.h"

#include <utility>

#include "../cuda/runtime.h"
#include "errors.h"

namespace emulator::nccl {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<ncclComm_t, Comm> by_handle;
};

}  // namespace

void* new_handle() {
  static std::atomic<std::uintptr_t> issued = 0;
  return reinterpret_cast<void*>(++issued << 12);
}

Communicator::Communicator(Token token, int size, int rank, int device, Config config)
    : token(token), size(size), rank(rank), device(device), config(config) {}

ncclComm_t Communicator::publish() {
  auto& registry = immortal<Registry>();
  const std::scoped_lock lock(registry.mutex, mutex);
  handle_ = static_cast<ncclComm_t>(new_handle());
  registry.by_handle[handle_] = shared_from_this();
  return handle_;
}

Comm Communicator::find(ncclComm_t handle) {
  require_pointer(handle, "comm");
  auto& registry = immortal<Registry>();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.by_handle.find(handle);
  if (found == registry.by_handle.end()) {
    refuse(ncclInvalidArgument, "comm ", handle, " was destroyed or aborted, or never existed");
  }
  return found->second;
}

Comm Communicator::find_ready(ncclComm_t handle) {
  Comm comm = find(handle);
  comm->require_ready();
  return comm;
}

void Communicator::initialize(const std::atomic<bool>& abort_flag) {
  const ncclResult_t result = result_of([&] {
    hold_memory(kPersistentBytes + kSuspendableBytes);
    auto segment = bootstrap(token, size, rank, physical_device(device), abort_flag);
    if (integer_setting("NCCL_RUNTIME_CONNECT", 1) == 0) {
      for (int peer = 0; peer < size; ++peer) segment->member(peer).collectives_connected = true;
    }
    const std::lock_guard lock(mutex);
    if (released_) refuse(ncclInternalError, "The communicator was aborted during its init");
    segment_ = std::move(segment);
  });
  if (result != ncclSuccess) {
    hold_memory(0);
    throw Error{result};
  }
  info(text("rank ", rank, " nranks ", size, " cudaDev ", device, " - Init COMPLETE"));
}

void Communicator::release(Presence farewell) {
  auto& registry = immortal<Registry>();
  {
    const std::scoped_lock lock(registry.mutex, mutex);
    released_ = true;
    if (segment_) segment_->self().presence = farewell;
    segment_.reset();
    registry.by_handle.erase(handle_);
  }
  hold_memory(0);
}

std::shared_ptr<Segment> Communicator::segment() const {
  const std::lock_guard lock(mutex);
  if (!segment_) refuse(ncclInvalidUsage, "The communicator is not initialized, or has ended");
  return segment_;
}

// Not through cudaMalloc and cudaFree, which spoil a capture and wait for the whole device.
void Communicator::hold_memory(std::size_t bytes) {
  const std::lock_guard lock(mutex);
  if (released_) bytes = 0;
  if (bytes < held_memory_) {
    release_memory(physical_device(device), held_memory_ - bytes);
  } else if (bytes > held_memory_ &&
             !reserve_memory(physical_device(device), bytes - held_memory_)) {
    check_cuda(cudaErrorMemoryAllocation);
  }
  held_memory_ = bytes;
}

bool Communicator::is_suspended() const {
  const std::lock_guard lock(mutex);
  return held_memory_ == kPersistentBytes;
}

ncclResult_t Communicator::async_error() const {
  const ncclResult_t last_call = state;
  return last_call != ncclSuccess ? last_call : kernel_error.load();
}

void Communicator::require_ready() const {
  const ncclResult_t error = async_error();
  if (error == ncclInProgress) {
    refuse(ncclInvalidArgument,
           "Attempt to use communicator before the previous operation returned ncclSuccess");
  }
  if (error != ncclSuccess) throw Error{error};
}

void Communicator::set_pending_group(PendingGroup group) {
  const std::lock_guard lock(mutex);
  pending_group_ = std::move(group);
}

void Communicator::raise_abort_flag() {
  aborted = true;
  const std::lock_guard lock(mutex);
  if (segment_) segment_->wake(rank);
}

void Communicator::interrupt() {
  raise_abort_flag();
  std::unique_lock lock(mutex);
  const PendingGroup group = pending_group_;
  lock.unlock();
  for (const Comm& comm : group.comms) comm->raise_abort_flag();
  if (group.end.valid()) group.end.wait();
}

void Communicator::recover() {
  kernels.await_kernels();
  kernel_error = ncclSuccess;
  aborted = false;
}

std::vector<Offer> Communicator::meet(const std::string& call, int color, int key) {
  const auto shared = segment();
  const std::uint64_t round = shared->self().offers_posted;
  Offer own{{}, color, key};
  call.copy(own.call.data(), own.call.size() - 1);
  shared->self().offers[round % kSlots] = own;
  ++shared->self().offers_posted;
  shared->wake_all();
  await_on_host(*shared, aborted, [&] {
    return shared->ranks_where(
        [&](int peer) { return shared->member(peer).offers_posted <= round; });
  });
  std::vector<Offer> offers(size);
  for (int peer = 0; peer < size; ++peer) {
    offers[peer] = shared->member(peer).offers[round % kSlots];
    if (offers[peer].call == own.call) continue;
    refuse(ncclInvalidUsage, "Rank ", rank, " called ", call, " while rank ", peer, " called ",
           offers[peer].call.data());
  }
  return offers;
}

int Communicator::count_child(const std::string& kind) {
  const std::lock_guard lock(mutex);
  return children[kind]++;
}

}  // namespace emulator::nccl

using namespace emulator::nccl;

namespace {

ncclResult_t query(ncclComm_t handle, const int Communicator::* field, int* out) {
  return result_of([&] {
    require_pointer(out, "output");
    *out = (*Communicator::find_ready(handle)).*field;
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return result_of([&] {
    require_pointer(asyncError, "asyncError");
    *asyncError = Communicator::find(comm)->async_error();
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return query(comm, &Communicator::size, count);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return query(comm, &Communicator::rank, rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return query(comm, &Communicator::device, device);
}

}  // extern "C"
