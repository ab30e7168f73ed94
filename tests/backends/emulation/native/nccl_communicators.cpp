// Making communicators, blocking and not, and what they hold.
#include <fstream>

#include "nccl_ranks.h"

using namespace nccl_tests;

namespace {

bool is_member(ncclComm_t comm, int rank, int size) {
  int own_rank = -1;
  int own_size = -1;
  OK(ncclCommUserRank(comm, &own_rank));
  OK(ncclCommCount(comm, &own_size));
  return own_rank == rank && own_size == size;
}

bool maps_shared_memory() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:c10d-cts-nccl") != std::string::npos) return true;
  }
  return false;
}

}  // namespace

CASE(nccl_init_all_in_one_process) {
  run_ranks(1, [](Rank&) {
    const int devices[] = {2, 1, 3};
    ncclComm_t comms[3];
    OK(ncclCommInitAll(comms, 3, devices));
    std::vector<Buffer<int>> buffers;
    OK(ncclGroupStart());
    for (int rank = 0; rank < 3; ++rank) {
      int device = -1;
      OK(ncclCommCuDevice(comms[rank], &device));
      CHECK(device == devices[rank] && is_member(comms[rank], rank, 3));
      OK(cudaSetDevice(device));
      int* data = buffers.emplace_back(1, device).data;
      OK(ncclAllReduce(data, data, 1, ncclInt, ncclSum, comms[rank], nullptr));
    }
    OK(ncclGroupEnd());
    for (ncclComm_t comm : comms) OK(ncclCommDestroy(comm));
    for (const auto& buffer : buffers) CHECK(buffer.all(6));
  });
}

CASE(nccl_init_from_several_ids) {
  run_ranks(3, [](Rank& self) {
    ncclComm_t comm = nullptr;
    CHECK(ncclCommInitRankScalable(&comm, 3, self.rank, 4, self.ids.data(), nullptr) ==
          ncclInvalidArgument);
    OK(ncclCommInitRankScalable(&comm, 3, self.rank, 2, self.ids.data(), nullptr));
    CHECK(self.sum(comm, self.rank) == 3);
  });
}

CASE(nccl_refuses_two_ranks_on_one_device) {
  run_ranks(3, [](Rank& self) {
    OK(cudaSetDevice(self.rank / 2));
    ncclComm_t comm = nullptr;
    CHECK(ncclCommInitRank(&comm, 3, self.ids.back(), self.rank) == ncclInvalidUsage);
    CHECK(comm == nullptr && last_error_has("Duplicate GPU detected"));
    CHECK(self.begin_init(&comm, false) == ncclInProgress && settled(comm) == ncclInvalidUsage);
    OK(ncclCommAbort(comm));
  });
}

CASE(nccl_lets_ranks_with_host_ids_of_their_own_share_a_device) {
  run_ranks(2, [](Rank& self) {
    setenv("NCCL_HOSTID", std::to_string(self.rank).c_str(), 1);
    OK(cudaSetDevice(0));
    ncclComm_t comm = nullptr;
    OK(ncclCommInitRank(&comm, 2, self.ids.back(), self.rank));
    OK(ncclCommDestroy(comm));
  });
}

CASE(nccl_init_names_ranks_that_disagree) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = nullptr;
    CHECK(ncclCommInitRank(&comm, 2 + self.rank, self.ids[0], self.rank) == ncclInvalidUsage);
    CHECK(last_error_has("disagree on the size"));
    CHECK(ncclCommInitRank(&comm, 2, self.ids[1], 0) == ncclInvalidUsage);
    CHECK(last_error_has("same rank"));
    CHECK(ncclCommInitRank(&comm, 2, self.ids[2], 2) == ncclInvalidArgument);
    CHECK(ncclCommInitRank(&comm, 2, ncclUniqueId{}, 0) == ncclInvalidArgument);
  });
}

CASE(nccl_validates_the_config) {
  run_ranks(1, [](Rank& self) {
    ncclComm_t comm = nullptr;
    const auto init_with = [&](const std::function<void(ncclConfig_t&)>& change) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      change(config);
      return ncclCommInitRankConfig(&comm, 1, self.ids.at(self.used++), 0, &config);
    };
    CHECK(init_with([](auto& config) { config.magic = 0; }) == ncclInvalidArgument);
    CHECK(init_with([](auto& config) { config.blocking = 2; }) == ncclInvalidArgument);
    CHECK(init_with([](auto& config) { config.minCTAs = 2; }) == ncclInvalidArgument);
    CHECK(init_with([](auto& config) { config.netName = "pigeon"; }) == ncclInvalidUsage);
    CHECK(comm == nullptr);
    OK(init_with([](auto& config) { config.minCTAs = config.maxCTAs = 2; }));
    setenv("NCCL_COMM_BLOCKING", "1", 1);
    OK(init_with([](auto& config) { config.blocking = 0; }));
    setenv("NCCL_COMM_BLOCKING", "0", 1);
    CHECK(init_with([](auto& config) { config.blocking = 1; }) == ncclInProgress);
    OK(settled(comm));
  });
}

CASE(nccl_nonblocking_calls_return_before_the_peer_comes) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = nullptr;
    const Buffer<int> buffer(1, 1);
    const auto ahead_of_peer = [&](const std::function<ncclResult_t()>& call) {
      if (self.rank == 1) self.meet();
      CHECK(call() == ncclInProgress);
      if (self.rank == 0) {
        int count = 0;
        CHECK(state_of(comm) == ncclInProgress && !is_pending(self.stream));
        CHECK(ncclCommCount(comm, &count) == ncclInvalidArgument);
        CHECK(ncclCommDestroy(comm) == ncclInvalidArgument);
        self.meet();
      }
      OK(settled(comm));
      self.synchronize();
    };
    ahead_of_peer([&] { return self.begin_init(&comm, false); });
    ahead_of_peer([&] { return self.all_reduce(buffer, comm); });
    ahead_of_peer([&] {
      OK(ncclGroupStart());
      OK(ncclAlltoAll(Buffer(2, 1).data, Buffer(2, 0).data, 1, ncclInt, comm, self.stream));
      return ncclGroupEnd();
    });
    CHECK(buffer.all(2));
    CHECK(ncclCommFinalize(comm) == ncclInProgress);
    OK(settled(comm));
    OK(ncclCommDestroy(comm));
  });
}

CASE(nccl_use_in_progress_is_an_error_that_sticks) {
  run_ranks(1, [](Rank& self) {
    self.size = 2;
    ncclComm_t comm = nullptr;
    CHECK(self.begin_init(&comm, false) == ncclInProgress);
    CHECK(self.all_reduce(Buffer(1, 1), comm) == ncclInvalidArgument);
    CHECK(last_error_has("before the previous operation") && state_of(comm) == ncclInvalidArgument);
    OK(ncclCommAbort(comm));
  });
}

CASE(nccl_group_refuses_mixed_modes) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t blocking = self.init(true);
    ncclComm_t nonblocking = self.init(false);
    OK(ncclGroupStart());
    OK(self.all_reduce(Buffer(1, 1), blocking));
    CHECK(self.all_reduce(Buffer(1, 1), nonblocking) == ncclInvalidArgument);
    CHECK(ncclGroupEnd() == ncclInvalidArgument);
  });
}

CASE(nccl_split_by_color_and_key) {
  run_ranks(5, [](Rank& self) {
    ncclComm_t parent = self.init();
    const int color = self.rank == 4 ? NCCL_SPLIT_NOCOLOR : self.rank % 2;
    ncclComm_t reversed = parent;
    ncclComm_t tied = parent;
    OK(ncclGroupStart());
    OK(ncclCommSplit(parent, color, -self.rank, &reversed, nullptr));
    OK(ncclCommSplit(parent, color, 0, &tied, nullptr));
    OK(ncclGroupEnd());
    OK(ncclCommDestroy(parent));
    CHECK((reversed == nullptr) == (self.rank == 4));
    if (self.rank == 4) return;
    CHECK(is_member(reversed, 1 - self.rank / 2, 2) && is_member(tied, self.rank / 2, 2));
    CHECK(self.sum(reversed, self.rank) == 2 + 2 * color);
  });
}

CASE(nccl_nonblocking_split_keeps_the_parent_in_progress) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t parent = self.init(false);
    ncclComm_t child = nullptr;
    if (self.rank == 1) self.meet();
    OK(ncclCommSplit(parent, 0, 0, &child, nullptr));
    if (self.rank == 0) {
      CHECK(state_of(parent) == ncclInProgress && std::atomic_ref(child).load() == nullptr);
      self.meet();
    }
    OK(settled(parent));
    CHECK(self.all_reduce(Buffer(1, 1), child) == ncclInProgress);
    OK(settled(child));
    self.synchronize();
    ncclConfig_t blocking = NCCL_CONFIG_INITIALIZER;
    OK(ncclCommSplit(parent, 0, 0, &child, &blocking));
    OK(settled(parent));
    OK(self.all_reduce(Buffer(1, 1), child));
    self.synchronize();
  });
}

CASE(nccl_shrink_needs_no_call_from_the_excluded) {
  run_ranks(3, [](Rank& self) {
    ncclComm_t parent = self.init();
    ncclComm_t child = nullptr;
    int excluded = 1;
    const auto result = ncclCommShrink(parent, &excluded, 1, &child, nullptr, NCCL_SHRINK_DEFAULT);
    CHECK(result == (self.rank == 1 ? ncclInvalidArgument : ncclSuccess));
    if (self.rank != 1) CHECK(is_member(child, self.rank / 2, 2) && self.sum(child, 1) == 2);
    CHECK(self.sum(parent, 1) == 3);
  });
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
CASE(nccl_grow_adds_a_rank) {
  run_ranks(3, [](Rank& self) {
    ncclComm_t parent = nullptr;
    if (self.rank < 2) OK(ncclCommInitRank(&parent, 2, self.ids[0], self.rank));
    if (self.rank == 0) OK(ncclCommGetUniqueId(parent, &self.shared->id));
    self.meet();
    ncclComm_t grown = nullptr;
    OK(ncclCommGrow(parent, 3, self.rank == 1 ? nullptr : &self.shared->id, self.rank < 2 ? -1 : 2,
                    &grown, nullptr));
    CHECK(is_member(grown, self.rank, 3) && self.sum(grown, 1) == 3);
  });
}
#endif

#ifdef NCCL_SUSPEND_MEM
CASE(nccl_suspend_gives_memory_back) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    const auto stat = [&](ncclCommMemStat_t which) {
      std::uint64_t value = 0;
      OK(ncclCommMemStats(comm, which, &value));
      return value;
    };
    const Buffer<int> buffer(1, 1);
    const std::size_t before = free_memory();
    CHECK(ncclCommResume(comm) == ncclInvalidUsage);
    OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    CHECK(stat(ncclStatGpuMemSuspended) == 1);
    CHECK(free_memory() == before + stat(ncclStatGpuMemSuspend));
    CHECK(self.all_reduce(buffer, comm) == ncclInvalidUsage);
    OK(ncclCommResume(comm));
    CHECK(stat(ncclStatGpuMemSuspended) == 0 && free_memory() == before && self.sum(comm, 1) == 2);
  });
}
#endif

CASE(nccl_registers_buffers_and_windows) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    void* memory = nullptr;
    void* handle = nullptr;
    ncclWindow_t window = nullptr;
    OK(ncclMemAlloc(&memory, 4096));
    CHECK(ncclCommRegister(comm, memory, 4097, &handle) == ncclInvalidArgument);
    OK(ncclCommRegister(comm, memory, 4096, &handle));
    OK(ncclCommWindowRegister(comm, memory, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
    OK(ncclCommWindowDeregister(comm, window));
    CHECK(ncclCommWindowDeregister(comm, window) == ncclInvalidArgument);
    OK(ncclCommDeregister(comm, handle));
    CHECK(ncclCommDeregister(comm, handle) == ncclInvalidUsage);
    OK(ncclMemFree(memory));
    CHECK(!emulator::find_allocation(memory));
  });
}

CASE(nccl_ending_releases_everything) {
  run_ranks(2, [](Rank& self) {
    const Buffer<int> buffer(1, 1);
    std::thread([] {}).join();  // A sanitizer starts a thread of its own with the first.
    const std::size_t memory = free_memory();
    const int descriptors = entries_of("/proc/self/fd");
    const int threads = entries_of("/proc/self/task");
    for (const auto end : {ncclCommDestroy, ncclCommAbort}) {
      ncclComm_t comm = self.init(false);
      CHECK(self.all_reduce(buffer, comm) == ncclInProgress);
      OK(settled(comm));
      self.synchronize();
      CHECK(free_memory() < memory && maps_shared_memory());
      OK(end(comm));
      CHECK(free_memory() == memory && !maps_shared_memory());
      CHECK(entries_of("/proc/self/fd") == descriptors);
      until([&] { return entries_of("/proc/self/task") <= threads; });
      CHECK(end(comm) == ncclInvalidArgument && last_error_has("destroyed or aborted"));
    }
  });
}
