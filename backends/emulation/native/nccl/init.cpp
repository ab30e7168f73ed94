// The calls that make a communicator: from a unique id, or from another communicator.
#include <algorithm>
#include <utility>

#include "../cuda/runtime.h"
#include "group.h"

namespace emulator::nccl {
namespace {

int device_with_context() {
  check_cuda(use_context());
  return current_device();
}

// The handle is out before the ranks meet, so that another thread can abort.
void begin_init(ncclComm_t* handle, const Token& token, int size, int rank, int device,
                const Config& config) {
  if (size < 1 || rank < 0 || rank >= size) {
    refuse(ncclInvalidArgument, "Invalid rank requested : ", rank, "/", size);
  }
  const auto comm = std::make_shared<Communicator>(token, size, rank, device, config);
  defer(comm, [comm] {
    const ncclResult_t result = result_of([&] { comm->initialize(comm->aborted); });
    if (result == ncclSuccess) return;
    comm->kernel_error = result;  // A blocking communicator has no state to keep it in.
    throw Error{result};
  });
  std::atomic_ref(*handle).store(comm->publish());
}

void clear(ncclComm_t* handle) {
  require_pointer(handle, "newcomm");
  std::atomic_ref(*handle).store(nullptr);
}

// For the calls that leave no handle behind when they fail.
ncclResult_t discard_on_error(ncclResult_t result, ncclComm_t* handles, int count) {
  if (result == ncclSuccess || result == ncclInProgress || handles == nullptr) return result;
  for (int at = 0; at < count; ++at) ncclCommAbort(std::exchange(handles[at], nullptr));
  return result;
}

Config child_config(const Communicator& parent, const ncclConfig_t* config) {
  return config != nullptr ? parse_config(config) : parent.config;
}

// The parent is in progress meanwhile, and the child's handle comes out only once it is ready.
void init_child(const Communicator& parent, ncclComm_t* handle, const std::string& label, int size,
                int rank, const Config& config) {
  const auto child =
      std::make_shared<Communicator>(parent.token.child(label), size, rank, parent.device, config);
  child->initialize(parent.aborted);
  std::atomic_ref(*handle).store(child->publish());
}

void split(Communicator& parent, ncclComm_t* handle, int color, int key, const Config& config) {
  const int earlier = parent.count_child("split");
  const std::vector<Offer> offers = parent.meet("ncclCommSplit", color, key);
  if (color == NCCL_SPLIT_NOCOLOR) return;
  int size = 0;
  int rank = 0;
  for (int peer = 0; peer < parent.size; ++peer) {
    if (offers[peer].color != color) continue;
    ++size;
    if (std::pair(offers[peer].key, peer) < std::pair(key, parent.rank)) ++rank;
  }
  init_child(parent, handle, text("split ", earlier, " ", color), size, rank, config);
}

[[maybe_unused]] std::set<int> checked_exclusions(const Communicator& parent, const int* ranks,
                                                  int count) {
  require_pointer(ranks, "excludeRanksList");
  if (count <= 0) refuse(ncclInvalidArgument, "ncclCommShrink needs a rank to exclude");
  std::set<int> excluded(ranks, ranks + count);
  if (std::ssize(excluded) != count || *excluded.begin() < 0 || *excluded.rbegin() >= parent.size) {
    refuse(ncclInvalidArgument, "excludeRanksList must hold distinct ranks of the communicator");
  }
  if (excluded.contains(parent.rank)) {
    refuse(ncclInvalidArgument, "An excluded rank must not call ncclCommShrink");
  }
  return excluded;
}

// The excluded ranks take no part, and may be dead.
[[maybe_unused]] void shrink(Communicator& parent, ncclComm_t* handle,
                             const std::set<int>& excluded, const Config& config) {
  std::string kind = "shrink";
  int rank = parent.rank;
  for (const int gone : excluded) {
    kind += text(" ", gone);
    if (gone < parent.rank) --rank;
  }
  const int size = parent.size - static_cast<int>(excluded.size());
  init_child(parent, handle, text(kind, " #", parent.count_child(kind)), size, rank, config);
}

[[maybe_unused]] Token next_grown(Communicator& parent) {
  const std::lock_guard lock(parent.mutex);
  return parent.token.child(text("grow ", parent.children["grow"]));
}

}  // namespace
}  // namespace emulator::nccl

using namespace emulator::nccl;

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return result_of([&] {
    require_pointer(uniqueId, "uniqueId");
    *uniqueId = Token::random().unique_id();
  });
}

// More ids only spread the load of NCCL's bootstrap.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config) {
  return in_group([&] {
    clear(newcomm);
    require_pointer(commIds, "commIds");
    if (nId <= 0 || nId > nranks) {
      refuse(ncclInvalidArgument, "A communicator of ", nranks, " ranks cannot have ", nId, " ids");
    }
    begin_init(newcomm, Token::from(commIds[0]), nranks, myrank, device_with_context(),
               parse_config(config));
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  return ncclCommInitRankScalable(comm, nranks, rank, 1, &commId, config);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return discard_on_error(ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr), comm, 1);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comm, int ndev, const int* devlist) {
  const ncclResult_t result = in_group([&] {
    require_pointer(comm, "comms");
    if (ndev < 0) refuse(ncclInvalidArgument, "Invalid device count requested : ", ndev);
    std::fill_n(comm, ndev, nullptr);
    const Token token = Token::random();
    for (int rank = 0; rank < ndev; ++rank) {
      const int device = devlist != nullptr ? devlist[rank] : rank;
      if (emulator::check_device(device) != cudaSuccess) {
        refuse(ncclInvalidArgument, "Invalid device ", device);
      }
      const DeviceGuard guard(device);
      begin_init(&comm[rank], token, ndev, rank, device_with_context(), parse_config(nullptr));
    }
  });
  return discard_on_error(result, comm, ndev);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config) {
  return hiding_progress(in_group([&] {
    const Comm parent = Communicator::find_ready(comm);
    clear(newcomm);
    const Config own = child_config(*parent, color == NCCL_SPLIT_NOCOLOR ? nullptr : config);
    defer(parent, [=] { split(*parent, newcomm, color, key, own); });
  }));
}

#ifdef NCCL_SHRINK_ABORT
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags) {
  return hiding_progress(in_group([&] {
    const Comm parent = Communicator::find(comm);
    clear(newcomm);
    const auto excluded = checked_exclusions(*parent, excludeRanksList, excludeRanksCount);
    if ((shrinkFlags & NCCL_SHRINK_ABORT) != 0) {
      parent->interrupt();
      parent->recover();
      parent->state = ncclSuccess;
    }
    parent->require_ready();
    const Config own = child_config(*parent, config);
    defer(parent, [=] { shrink(*parent, newcomm, excluded, own); });
  }));
}
#endif

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* uniqueId) {
  return result_of([&] {
    require_pointer(uniqueId, "uniqueId");
    *uniqueId = next_grown(*Communicator::find_ready(comm)).unique_id();
  });
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank,
                          ncclComm_t* newcomm, ncclConfig_t* config) {
  return hiding_progress(in_group([&] {
    clear(newcomm);
    if (comm == nullptr) {
      require_pointer(uniqueId, "uniqueId");
      return begin_init(newcomm, Token::from(*uniqueId), nRanks, rank, device_with_context(),
                        parse_config(config));
    }
    const Comm parent = Communicator::find_ready(comm);
    if (nRanks <= parent->size) {
      refuse(ncclInvalidArgument, parent->size, " ranks cannot grow to ", nRanks);
    }
    if (rank != -1) refuse(ncclInvalidArgument, "A rank that has a communicator must pass rank -1");
    begin_init(newcomm, next_grown(*parent), nRanks, parent->rank, parent->device,
               child_config(*parent, config));
    parent->count_child("grow");
  }));
}
#endif

}  // extern "C"
