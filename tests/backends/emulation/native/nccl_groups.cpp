// Sends and receives, groups, and the order of kernels on streams and in graphs.
#include "nccl_ranks.h"

using namespace nccl_tests;

namespace {

// More than a channel holds.
constexpr std::size_t kLarge = 400'000;

ncclResult_t send(const Rank& self, const Buffer<int>& buffer, int peer, ncclComm_t comm) {
  return ncclSend(buffer.data, buffer.count, ncclInt, peer, comm, self.stream);
}

ncclResult_t receive(const Rank& self, const Buffer<int>& buffer, int peer, ncclComm_t comm) {
  return ncclRecv(buffer.data, buffer.count, ncclInt, peer, comm, self.stream);
}

void pass_around(const Rank& self, ncclComm_t comm, std::size_t count) {
  const int before = (self.rank + self.size - 1) % self.size;
  const Buffer<int> received(count, -1);
  OK(ncclGroupStart());
  OK(send(self, Buffer(count, self.rank), (self.rank + 1) % self.size, comm));
  OK(receive(self, received, before, comm));
  OK(ncclGroupEnd());
  self.synchronize();
  CHECK(received.all(before));
}

struct Graph {
  Graph(cudaStream_t stream, const std::function<void()>& body) {
    cudaGraph_t graph = nullptr;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    body();
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&exec, graph, 0));
    OK(cudaGraphDestroy(graph));
  }

  cudaGraphExec_t exec = nullptr;
};

void hold(cudaStream_t stream, const std::atomic<bool>& released) {
  OK(emulator::launch(stream, [&] { until([&] { return released.load(); }); }));
}

}  // namespace

CASE(nccl_transfers_of_a_group_progress_together) {
  for (const int size : {1, 2, 3}) {
    run_ranks(size, [](Rank& self) {
      ncclComm_t comm = self.init();
      for (const std::size_t count : {0UL, 1UL, kLarge}) pass_around(self, comm, count);
    });
  }
}

CASE(nccl_messages_keep_their_order) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    std::vector<Buffer<int>> messages;
    if (self.rank == 0) OK(ncclGroupStart());
    for (int number = 0; number < 6; ++number) {
      messages.emplace_back(number % 3 == 0 ? kLarge : 1, self.rank == 0 ? number : -1);
      OK((self.rank == 0 ? send : receive)(self, messages.back(), 1 - self.rank, comm));
    }
    if (self.rank == 0) OK(ncclGroupEnd());
    self.synchronize();
    for (int number = 0; number < 6; ++number) CHECK(messages[number].all(number));
  });
}

CASE(nccl_send_blocks_its_stream_until_received) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    pass_around(self, comm, 1);
    const Buffer<int> buffer(1, self.rank);
    if (self.rank == 0) {
      OK(send(self, buffer, 1, comm));
      auto done = std::async(std::launch::async, [&] { self.synchronize(); });
      CHECK(done.wait_for(kLongEnough) == std::future_status::timeout);
      self.meet();
    } else {
      self.meet();
      OK(receive(self, buffer, 0, comm));
    }
    self.synchronize();
    CHECK(buffer.all(0));
  });
}

CASE(nccl_only_the_first_call_blocks_the_host) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    const Buffer<int> buffer(1, 1);
    const std::function<ncclResult_t()> calls[] = {
        [&] { return self.all_reduce(buffer, comm); },
        [&] { return (self.rank == 0 ? send : receive)(self, buffer, 1 - self.rank, comm); },
    };
    for (const auto& call : calls) {
      for (const bool first : {true, false}) {
        if (self.rank == 1) self.meet();
        auto result = std::async(std::launch::async, call);
        if (self.rank == 0) {
          if (first) CHECK(result.wait_for(kLongEnough) == std::future_status::timeout);
          if (!first) result.wait();
          self.meet();
        }
        OK(result.get());
        self.synchronize();
      }
    }
    CHECK(buffer.all(4));
  });
}

CASE(nccl_nested_group_launches_at_its_outermost_end) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    const Buffer<int> buffer(1, 1);
    OK(ncclGroupStart());
    OK(ncclGroupStart());
    OK(self.all_reduce(buffer, comm));
    OK(ncclGroupEnd());
    self.synchronize();
    CHECK(buffer.all(1));
    OK(ncclGroupEnd());
    self.synchronize();
    CHECK(buffer.all(2));
    CHECK(ncclGroupEnd() == ncclInvalidUsage && last_error_has("not in a group"));
  });
}

CASE(nccl_group_takes_communicators_in_any_order) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comms[] = {self.init(), self.init()};
    const Buffer<int> buffers[] = {{1, 1}, {2, 10}};
    OK(ncclGroupStart());
    for (const int one : {self.rank, 1 - self.rank}) OK(self.all_reduce(buffers[one], comms[one]));
    OK(ncclGroupEnd());
    self.synchronize();
    CHECK(buffers[0].all(2) && buffers[1].all(20));
  });
}

CASE(nccl_error_drops_the_whole_group) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    const Buffer<int> buffer(1, 1);
    OK(ncclGroupStart());
    OK(self.all_reduce(buffer, comm));
    CHECK(send(self, buffer, 2, comm) == ncclInvalidArgument);
    CHECK(ncclGroupEnd() == ncclInvalidArgument);
    CHECK(self.sum(comm, 3) == 6 && buffer.all(1));
  });
}

CASE(nccl_simulated_group_runs_nothing) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    const Buffer<int> buffer(1, 1);
    ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
    OK(ncclGroupStart());
    OK(self.all_reduce(buffer, comm));
    OK(ncclGroupSimulateEnd(&simulation));
    self.synchronize();
    CHECK(simulation.estimatedTime > 0 && buffer.all(1));
  });
}

CASE(nccl_group_ties_its_streams_together) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.connected();
    cudaStream_t side = new_stream();
    const Buffer<int> early(1, 1);
    const Buffer<int> late(1, 0);
    std::atomic<bool> released = false;
    hold(side, released);
    OK(emulator::launch(side, [&] { *late.host() = 5; }));
    OK(ncclGroupStart());
    OK(self.all_reduce(early, comm));
    OK(ncclAllReduce(late.data, late.data, 1, ncclInt, ncclSum, comm, side));
    OK(ncclGroupEnd());
    released = true;
    OK(cudaStreamSynchronize(side));
    CHECK(early.all(2) && late.all(10));
  });
}

// Each rank holds back a different stream, so only the order of the launches is the same.
CASE(nccl_kernels_run_in_launch_order_across_streams_and_graphs) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.connected();
    cudaStream_t side = new_stream();
    const Buffer<int> replayed(1, 1);
    const Buffer<int> eager(2, 10);
    const Graph graph(self.stream, [&] { OK(self.all_reduce(replayed, comm)); });
    CHECK(replayed.all(1));
    for (int round = 0; round < 3; ++round) {
      std::atomic<bool> released = false;
      hold(self.rank == 0 ? side : self.stream, released);
      OK(cudaGraphLaunch(graph.exec, side));
      OK(self.all_reduce(eager, comm));
      self.meet();
      released = true;
      OK(cudaDeviceSynchronize());
    }
    CHECK(replayed.all(8) && eager.all(80));
  });
}

CASE(nccl_destroy_waits_for_graphs) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    const Buffer<int> buffer(1, 1);
    const Graph graph(self.stream, [&] { OK(self.all_reduce(buffer, comm)); });
    auto destroyed = std::async(std::launch::async, ncclCommDestroy, comm);
    until([] { return last_error_has("CUDA graphs"); });
    OK(cudaGraphExecDestroy(graph.exec));
    OK(destroyed.get());
  });
}
