// Forked ranks for the tests of the emulated NCCL.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "../../../../backends/emulation/native/nccl/api.h"
#include "check.h"
#include "emulator.h"

#define OK(...) CHECK((__VA_ARGS__) == 0)

namespace nccl_tests {

constexpr unsigned kDeadlineSeconds = 120;
// How long a test watches something that must not end. No correct run depends on it.
constexpr std::chrono::milliseconds kLongEnough{300};

// The rank's alarm ends a wait that never does.
inline void until(const std::function<bool()>& holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

template <class T>
class Buffer {
 public:
  explicit Buffer(const std::vector<T>& values) : count(values.size()) {
    OK(cudaMalloc(reinterpret_cast<void**>(&data), count * sizeof(T)));
    std::copy(values.begin(), values.end(), host());
  }
  Buffer(std::size_t count, T value) : Buffer(std::vector<T>(count, value)) {}

  // What is there now. It waits for no stream.
  std::vector<T> values() const { return {host(), host() + count}; }
  bool all(T value) const { return values() == std::vector<T>(count, value); }
  T* host() const { return static_cast<T*>(emulator::host_view(data)); }

  T* data = nullptr;
  std::size_t count;
};

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state{};
  OK(ncclCommGetAsyncError(comm, &state));
  return state;
}

inline ncclResult_t settled(ncclComm_t comm) {
  until([&] { return state_of(comm) != ncclInProgress; });
  return state_of(comm);
}

inline ncclResult_t first_error(ncclComm_t comm) {
  until([&] { return state_of(comm) != ncclSuccess; });
  return state_of(comm);
}

inline bool last_error_has(const char* words) {
  return std::strstr(ncclGetLastError(nullptr), words) != nullptr;
}

inline bool is_pending(cudaStream_t stream) { return cudaStreamQuery(stream) == cudaErrorNotReady; }

inline std::size_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  OK(cudaMemGetInfo(&free, &total));
  return free;
}

inline int entries_of(const char* folder) {
  DIR* listing = opendir(folder);
  CHECK(listing != nullptr);
  int count = 0;
  while (readdir(listing) != nullptr) ++count;
  closedir(listing);
  return count;
}

// Sends this process's stderr to memory, for as long as it lives.
class Stderr {
 public:
  Stderr() { dup2(file_, STDERR_FILENO); }
  Stderr(const Stderr&) = delete;
  Stderr& operator=(const Stderr&) = delete;
  ~Stderr() { dup2(original_, STDERR_FILENO); }

  bool has(const char* words) const {
    char content[4096]{};
    return pread(file_, content, sizeof content - 1, 0) > 0 && std::strstr(content, words);
  }

 private:
  int file_ = memfd_create("stderr", 0);
  int original_ = dup(STDERR_FILENO);
};

struct Shared {
  std::atomic<int> arrivals;
  std::atomic<int> killed;
  ncclUniqueId id;
};

struct Rank {
  // A communicator of all ranks. Each call takes the next id.
  ncclResult_t begin_init(ncclComm_t* comm, bool blocking) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking ? 1 : 0;
    return ncclCommInitRankConfig(comm, size, ids.at(used++), rank, &config);
  }

  ncclComm_t init(bool blocking = true) {
    ncclComm_t comm = nullptr;
    CHECK(begin_init(&comm, blocking) == (blocking ? ncclSuccess : ncclInProgress));
    OK(settled(comm));
    return comm;
  }

  // One whose next collective does not block the host.
  ncclComm_t connected(bool blocking = true) {
    ncclComm_t comm = init(blocking);
    CHECK(sum(comm, 1) == size);
    return comm;
  }

  ncclResult_t all_reduce(const Buffer<int>& buffer, ncclComm_t comm) const {
    return ncclAllReduce(buffer.data, buffer.data, buffer.count, ncclInt, ncclSum, comm, stream);
  }

  int sum(ncclComm_t comm, int value) const {
    const Buffer<int> buffer(1, value);
    const ncclResult_t result = all_reduce(buffer, comm);
    CHECK(result == ncclSuccess || result == ncclInProgress);
    OK(settled(comm));
    synchronize();
    return buffer.values()[0];
  }

  void synchronize() const { OK(cudaStreamSynchronize(stream)); }

  // Watches the stream stay stuck, and then ends its kernel by an abort.
  void abort_stuck(ncclComm_t comm, ncclResult_t error) const {
    auto done = std::async(std::launch::async, [&] { synchronize(); });
    CHECK(done.wait_for(kLongEnough) == std::future_status::timeout);
    CHECK(state_of(comm) == error);
    OK(ncclCommAbort(comm));
  }

  // A barrier that does not go through NCCL.
  void meet() {
    ++shared->arrivals;
    ++meetings;
    until([&] { return shared->arrivals >= meetings * size; });
  }

  void die() const {
    shared->killed = getpid();
    raise(SIGKILL);
  }

  int rank;
  int size;
  Shared* shared;
  std::vector<ncclUniqueId> ids;
  cudaStream_t stream = nullptr;
  int used = 0;
  int meetings = 0;
};

// Runs `body` in a process for each rank, with the device of the same number current.
inline void run_ranks(int size, const std::function<void(Rank&)>& body) {
  auto* shared = static_cast<Shared*>(
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  CHECK(shared != MAP_FAILED);
  std::vector<ncclUniqueId> ids(16);
  for (ncclUniqueId& id : ids) OK(ncclGetUniqueId(&id));
  for (int rank = 0; rank < size; ++rank) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(kDeadlineSeconds);
    OK(cudaSetDevice(rank));
    Rank self{rank, size, shared, ids, new_stream()};
    body(self);
    _exit(0);
  }
  for (int ended = 0; ended < size; ++ended) {
    int status = 0;
    const pid_t child = wait(&status);
    CHECK(status == (child == shared->killed ? SIGKILL : 0));
  }
}

}  // namespace nccl_tests
