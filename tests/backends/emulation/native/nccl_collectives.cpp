// The values that collectives give.
#include "nccl_ranks.h"

using namespace nccl_tests;

namespace {

// Sizes of one step, of two, and of several chunks with a ragged end.
constexpr std::size_t kCounts[] = {1, 20'001, 300'007};

int element(int rank, std::size_t at) { return static_cast<int>(at % 1009) * 8 + rank; }

int total(int size, std::size_t at) { return element(0, at) * size + size * (size - 1) / 2; }

std::vector<int> table(std::size_t count, const std::function<int(std::size_t)>& value) {
  std::vector<int> values(count);
  for (std::size_t at = 0; at < count; ++at) values[at] = value(at);
  return values;
}

// A read that is meant to race with a kernel.
__attribute__((no_sanitize("thread"))) int peek(const int* value) { return *value; }

struct Trial {
  // An input of `parts` times `count` elements.
  Buffer<int> input(int parts) const {
    return Buffer(table(count * parts, [&](std::size_t at) { return element(self.rank, at); }));
  }

  void expect(const int* output, int parts, const std::function<int(std::size_t)>& value) const {
    self.synchronize();
    const auto* host = static_cast<const int*>(emulator::host_view(output));
    CHECK(std::vector(host, host + count * parts) == table(count * parts, value));
  }

  int gathered(std::size_t at) const { return element(static_cast<int>(at / count), at % count); }

  Rank& self;
  ncclComm_t comm;
  std::size_t count;
  bool in_place;
};

void for_each_shape(const std::function<void(const Trial&)>& body) {
  for (const int size : {1, 2, 3}) {
    run_ranks(size, [&](Rank& self) {
      ncclComm_t comm = self.init();
      for (const std::size_t count : kCounts) {
        for (const bool in_place : {false, true}) body({self, comm, count, in_place});
      }
      OK(ncclCommDestroy(comm));
    });
  }
}

}  // namespace

CASE(nccl_all_reduce) {
  for_each_shape([](const Trial& t) {
    int* input = t.input(1).data;
    int* output = t.in_place ? input : Buffer(t.count, -1).data;
    OK(ncclAllReduce(input, output, t.count, ncclInt, ncclSum, t.comm, t.self.stream));
    t.expect(output, 1, [&](std::size_t at) { return total(t.self.size, at); });
    if (!t.in_place) t.expect(input, 1, [&](std::size_t at) { return element(t.self.rank, at); });
  });
}

CASE(nccl_reduce_writes_only_on_the_root) {
  for_each_shape([](const Trial& t) {
    const int root = t.self.size - 1;
    int* input = t.input(1).data;
    int* output = t.in_place ? input : t.input(1).data;
    OK(ncclReduce(input, output, t.count, ncclInt, ncclSum, root, t.comm, t.self.stream));
    t.expect(output, 1, [&](std::size_t at) {
      return t.self.rank == root ? total(t.self.size, at) : element(t.self.rank, at);
    });
  });
}

CASE(nccl_broadcast) {
  for_each_shape([](const Trial& t) {
    const int root = t.self.size - 1;
    int* input = t.input(1).data;
    int* output = t.in_place ? input : Buffer(t.count, -1).data;
    OK(t.in_place ? ncclBcast(input, t.count, ncclInt, root, t.comm, t.self.stream)
                  : ncclBroadcast(t.self.rank == root ? input : nullptr, output, t.count, ncclInt,
                                  root, t.comm, t.self.stream));
    t.expect(output, 1, [&](std::size_t at) { return element(root, at); });
  });
}

CASE(nccl_all_gather) {
  for_each_shape([](const Trial& t) {
    const auto whole = table(t.count * t.self.size, [&](std::size_t at) {
      return t.in_place && at / t.count == t.self.rank * 1UL ? t.gathered(at) : -1;
    });
    int* output = Buffer(whole).data;
    int* input = t.in_place ? output + t.self.rank * t.count : t.input(1).data;
    OK(ncclAllGather(input, output, t.count, ncclInt, t.comm, t.self.stream));
    t.expect(output, t.self.size, [&](std::size_t at) { return t.gathered(at); });
  });
}

CASE(nccl_reduce_scatter) {
  for_each_shape([](const Trial& t) {
    const std::size_t own = t.self.rank * t.count;
    int* input = t.input(t.self.size).data;
    int* output = t.in_place ? input + own : Buffer(t.count, -1).data;
    OK(ncclReduceScatter(input, output, t.count, ncclInt, ncclSum, t.comm, t.self.stream));
    t.expect(output, 1, [&](std::size_t at) { return total(t.self.size, own + at); });
  });
}

CASE(nccl_all_to_all) {
  for_each_shape([](const Trial& t) {
    if (t.in_place) return;  // NCCL has no such form.
    int* output = Buffer(t.count * t.self.size, -1).data;
    OK(ncclAlltoAll(t.input(t.self.size).data, output, t.count, ncclInt, t.comm, t.self.stream));
    t.expect(output, t.self.size, [&](std::size_t at) {
      return element(static_cast<int>(at / t.count), t.self.rank * t.count + at % t.count);
    });
  });
}

CASE(nccl_gather) {
  for_each_shape([](const Trial& t) {
    const bool is_root = t.self.rank == 0;
    int* output = is_root ? t.input(t.self.size).data : nullptr;
    int* input = is_root && t.in_place ? output : t.input(1).data;
    OK(ncclGather(input, output, t.count, ncclInt, 0, t.comm, t.self.stream));
    t.expect(is_root ? output : input, is_root ? t.self.size : 1,
             [&](std::size_t at) { return t.gathered(t.self.rank * t.count + at); });
  });
}

CASE(nccl_scatter) {
  for_each_shape([](const Trial& t) {
    const int root = t.self.size - 1;
    const std::size_t own = t.self.rank * t.count;
    int* input = t.self.rank == root ? t.input(t.self.size).data : nullptr;
    int* output = input != nullptr && t.in_place ? input + own : Buffer(t.count, -1).data;
    OK(ncclScatter(input, output, t.count, ncclInt, root, t.comm, t.self.stream));
    t.expect(output, 1, [&](std::size_t at) { return element(root, own + at); });
  });
}

CASE(nccl_eight_ranks_queue_many_collectives) {
  run_ranks(8, [](Rank& self) {
    ncclComm_t comm = self.init();
    const Buffer<int> buffer(10'000, 1);
    for (int round = 0; round < 200; ++round) {
      OK(ncclAllReduce(buffer.data, buffer.data, buffer.count, ncclInt,
                       round % 50 == 0 ? ncclSum : ncclAvg, comm, self.stream));
    }
    self.synchronize();
    CHECK(buffer.all(8 * 8 * 8 * 8));
  });
}

CASE(nccl_empty_collective_waits_for_nobody) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.init();
    if (self.rank == 0) OK(ncclAllReduce(nullptr, nullptr, 0, ncclInt, ncclSum, comm, self.stream));
    CHECK(self.sum(comm, 1) == 2);
  });
}

CASE(nccl_collective_takes_pinned_memory) {
  run_ranks(2, [](Rank& self) {
    int* pinned = nullptr;
    OK(cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(int)));
    *pinned = 3;
    OK(ncclAllReduce(pinned, pinned, 1, ncclInt, ncclSum, self.init(), self.stream));
    self.synchronize();
    CHECK(*pinned == 6);
  });
}

CASE(nccl_collective_leaves_stale_values_while_a_peer_is_late) {
  run_ranks(2, [](Rank& self) {
    ncclComm_t comm = self.connected();
    const Buffer<int> buffer(4, 1);
    if (self.rank == 0) {
      OK(self.all_reduce(buffer, comm));
      CHECK(is_pending(self.stream) && peek(buffer.host()) == 1);
    }
    self.meet();
    if (self.rank == 1) OK(self.all_reduce(buffer, comm));
    self.synchronize();
    CHECK(buffer.all(2));
  });
}
