// Aborts, dead peers, and misuse.
#include "nccl_ranks.h"

using namespace nccl_tests;

namespace {

using Call = std::function<ncclResult_t(const Rank&, int* data, ncclComm_t)>;

void check_mismatch(const char* words, ncclResult_t error, const Call& call) {
  run_ranks(2, [&](Rank& self) {
    ncclComm_t comm = self.connected();
    const Buffer<int> buffer(4, 1);
    {
      const Stderr output;
      call(self, buffer.data, comm);
      until([&] { return output.has(words); });
    }
    self.abort_stuck(comm, error);
    CHECK(buffer.all(1));
  });
}

}  // namespace

CASE(nccl_abort_ends_a_stuck_kernel) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.connected();
    const Buffer<int> buffer(1, 1);
    // The second rank comes only after the abort, and must not finish alone.
    if (self.rank == 1) self.meet();
    OK(self.all_reduce(buffer, comm));
    OK(self.all_reduce(buffer, comm));
    self.abort_stuck(comm, ncclSuccess);
    CHECK(buffer.all(1));
    if (self.rank == 0) self.meet();
    self.meet();
  });
}

CASE(nccl_abort_ends_a_pending_init) {
  run_ranks(2, [](Rank& self) {
    self.size = 3;
    const std::size_t memory = free_memory();
    ncclComm_t comm = nullptr;
    CHECK(self.begin_init(&comm, false) == ncclInProgress);
    OK(ncclCommAbort(comm));
    comm = nullptr;
    auto blocked = std::async(std::launch::async, [&] {
      OK(cudaSetDevice(self.rank));
      return self.begin_init(&comm, true);
    });
    until([&] { return std::atomic_ref(comm).load() != nullptr; });
    CHECK(blocked.wait_for(kLongEnough) == std::future_status::timeout);
    self.size = 2;
    self.meet();
    OK(ncclCommAbort(comm));
    CHECK(blocked.get() == ncclInternalError && free_memory() == memory);
    self.meet();
  });
}

CASE(nccl_abort_ends_the_calls_of_another_thread) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t unconnected = self.init();
    ncclComm_t parent = self.init();
    ncclComm_t busy = self.connected();
    const Buffer<int> buffer(1, 1);
    const auto interrupted = [](ncclComm_t comm, const std::function<ncclResult_t()>& call) {
      auto result = std::async(std::launch::async, call);
      CHECK(result.wait_for(kLongEnough) == std::future_status::timeout);
      OK(ncclCommAbort(comm));
      return result.get();
    };
    if (self.rank == 0) {
      ncclComm_t child = nullptr;
      CHECK(interrupted(unconnected, [&] { return self.all_reduce(buffer, unconnected); }) != 0);
      CHECK(interrupted(parent, [&] { return ncclCommSplit(parent, 0, 0, &child, nullptr); }) != 0);
      OK(self.all_reduce(buffer, busy));
      interrupted(busy, [&] { return ncclCommFinalize(busy); });
      self.synchronize();
      CHECK(child == nullptr && buffer.all(1));
    }
    self.meet();
  });
}

CASE(nccl_opposite_orders_deadlock_until_a_group_aborts_both) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comms[] = {self.connected(), self.connected()};
    const Buffer<int> buffer(1, 1);
    for (const int one : {self.rank, 1 - self.rank}) OK(self.all_reduce(buffer, comms[one]));
    auto done = std::async(std::launch::async, [&] { self.synchronize(); });
    CHECK(done.wait_for(kLongEnough) == std::future_status::timeout);
    self.meet();
    OK(ncclGroupStart());
    for (const int one : {1 - self.rank, self.rank}) OK(ncclCommAbort(comms[one]));
    OK(ncclGroupEnd());
    done.get();
  });
}

CASE(nccl_dead_peer_is_a_remote_error) {
  run_ranks(3, [](Rank& self) {
    ncclComm_t unconnected = self.init();
    ncclComm_t comm = self.connected();
    if (self.rank == 2) self.die();
    const Buffer<int> buffer(1, 1);
    CHECK(ncclRecv(buffer.data, 1, ncclInt, 2, unconnected, self.stream) == ncclRemoteError);
    OK(self.all_reduce(buffer, comm));
    CHECK(first_error(comm) == ncclRemoteError && last_error_has("rank 2"));
    CHECK(self.all_reduce(buffer, comm) == ncclRemoteError);
    self.abort_stuck(comm, ncclRemoteError);
  });
}

// Rank 0 waits for two messages. The sender of one has died since, and the other never sends.
CASE(nccl_dead_peer_that_did_its_part_is_no_error) {
  run_ranks(3, [](Rank& self) {
    ncclComm_t comm = self.init();
    const Buffer<int> buffer(1, self.rank);
    const auto exchange = [&] {
      OK(ncclGroupStart());
      for (const int peer : {1, 2}) {
        if (self.rank == 0) OK(ncclRecv(buffer.data, 1, ncclInt, peer, comm, self.stream));
      }
      if (self.rank != 0) OK(ncclSend(buffer.data, 1, ncclInt, 0, comm, self.stream));
      OK(ncclGroupEnd());
    };
    exchange();
    if (self.rank != 1) exchange();
    if (self.rank == 2) {
      self.synchronize();
      self.die();
    }
    until([&] { return self.shared->killed != 0; });
    if (self.rank == 0) self.abort_stuck(comm, ncclSuccess);
    self.size = 2;
    self.meet();
  });
}

CASE(nccl_peer_that_destroyed_its_communicator_leaves_a_named_hang) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.connected();
    if (self.rank == 1) {
      OK(ncclCommDestroy(comm));
      return;
    }
    OK(self.all_reduce(Buffer(1, 1), comm));
    until([] { return last_error_has("has destroyed its communicator"); });
    self.abort_stuck(comm, ncclSuccess);
  });
}

CASE(nccl_shrink_and_revoke_recover_from_a_dead_peer) {
  for (const bool revoke : {false, true}) {
    run_ranks(3, [&](Rank& self) {
      ncclComm_t parent = self.connected();
      int dead = 0;
      if (self.rank == dead) self.die();
      const Buffer<int> buffer(1, 1);
      OK(self.all_reduce(buffer, parent));
      CHECK(first_error(parent) == ncclRemoteError);
      if (revoke) {
        OK(ncclCommRevoke(parent, NCCL_REVOKE_DEFAULT));
        CHECK(self.all_reduce(buffer, parent) == ncclInvalidUsage && last_error_has("revoked"));
        CHECK(ncclCommFinalize(parent) == ncclInvalidArgument);
      }
      ncclComm_t child = nullptr;
      OK(ncclCommShrink(parent, &dead, 1, &child, nullptr, revoke ? 0 : NCCL_SHRINK_ABORT));
      CHECK(self.sum(child, self.rank) == 3 && buffer.all(1));
      OK(ncclCommDestroy(parent));
    });
  }
}

CASE(nccl_names_collectives_that_would_hang) {
  check_mismatch("AllGather(1 x int32)", ncclSuccess, [](auto& self, int* data, auto comm) {
    if (self.rank == 0) return ncclAllGather(data, data, 1, ncclInt, comm, self.stream);
    return ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, self.stream);
  });
  check_mismatch("2 x int32", ncclSuccess, [](auto& self, int* data, auto comm) {
    return ncclAllReduce(data, data, 1 + self.rank, ncclInt, ncclSum, comm, self.stream);
  });
  check_mismatch("root 1", ncclSuccess, [](auto& self, int* data, auto comm) {
    return ncclBcast(data, 1, ncclInt, self.rank, comm, self.stream);
  });
}

CASE(nccl_names_collectives_that_would_give_garbage) {
  check_mismatch("float32", ncclInvalidUsage, [](auto& self, int* data, auto comm) {
    return ncclAllReduce(data, data, 1, self.rank ? ncclInt : ncclFloat, ncclSum, comm,
                         self.stream);
  });
  check_mismatch("max", ncclInvalidUsage, [](auto& self, int* data, auto comm) {
    return ncclAllReduce(data, data, 1, ncclInt, self.rank ? ncclSum : ncclMax, comm, self.stream);
  });
}

CASE(nccl_names_a_receive_of_the_wrong_size) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    int* data = Buffer(2, 1).data;
    if (self.rank == 0) {
      OK(ncclSend(data, 2, ncclInt, 1, comm, self.stream));
    } else {
      OK(ncclRecv(data, 1, ncclInt, 0, comm, self.stream));
      CHECK(first_error(comm) == ncclInvalidUsage && last_error_has("4 bytes from rank 0"));
    }
    self.abort_stuck(comm, self.rank == 0 ? ncclSuccess : ncclInvalidUsage);
    self.meet();
  });
}

CASE(nccl_refuses_bad_arguments) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    int* data = Buffer(1, 1).data;
    int on_host = 0;
    OK(cudaSetDevice(7));
    int* elsewhere = Buffer(1, 1).data;
    cudaStream_t foreign = new_stream();
    OK(cudaSetDevice(self.rank));
    const auto refuses = [&](int* buffer, std::size_t count, int root, const char* words) {
      return ncclBcast(buffer, count, ncclInt, root, comm, self.stream) == ncclInvalidArgument &&
             last_error_has(words);
    };
    CHECK(refuses(&on_host, 1, 0, "not a valid device pointer"));
    CHECK(refuses(nullptr, 1, 0, "not a valid device pointer"));
    CHECK(refuses(elsewhere, 1, 0, "is on device 7"));
    CHECK(refuses(data, 2, 0, "needs 8 bytes"));
    CHECK(refuses(data, SIZE_MAX, 0, "invalid count"));
    CHECK(refuses(data, 1, 2, "invalid root 2"));
    CHECK(ncclBcast(data, 1, ncclNumTypes, 0, comm, self.stream) == ncclInvalidArgument);
    CHECK(ncclBcast(data, 1, ncclInt, 0, nullptr, self.stream) == ncclInvalidArgument);
    CHECK(ncclBcast(data, 1, ncclInt, 0, comm, foreign) == ncclUnhandledCudaError);
    CHECK(ncclSend(data, 1, ncclInt, self.rank, comm, self.stream) == ncclInvalidUsage);
    CHECK(last_error_has("send to self without a matching recv"));
    CHECK(self.sum(comm, 1) == 2);
    OK(ncclCommFinalize(comm));
    CHECK(ncclBcast(data, 1, ncclInt, 0, comm, self.stream) == ncclInvalidUsage);
    CHECK(std::strcmp(ncclGetErrorString(ncclInProgress), "NCCL operation in progress") == 0);
    CHECK(std::strcmp(ncclGetErrorString(ncclNumResults), "unknown result code") == 0);
  });
}
