#include "plan.h"

#include <algorithm>

#include "errors.h"

namespace emulator::nccl {
namespace {

// What the launches of one kernel share. A graph that captured it keeps it alive.
class Launchable {
 public:
  Launchable(Comm comm, Operations operations, bool captured)
      : comm(std::move(comm)), operations(std::move(operations)), captured_(captured) {
    if (captured_) this->comm->kernels.add_graph();
  }
  Launchable(const Launchable&) = delete;
  Launchable& operator=(const Launchable&) = delete;
  ~Launchable() {
    if (captured_) comm->kernels.remove_graph();
  }

  const Comm comm;
  const Operations operations;

 private:
  bool captured_;
};

struct Launch {
  explicit Launch(std::shared_ptr<const Launchable> launched)
      : kernel(std::move(launched)), ticket(kernel->comm->kernels) {}

  std::shared_ptr<const Launchable> kernel;
  KernelOrder::Ticket ticket;
};

void make_wait(cudaStream_t waiter, cudaStream_t awaited) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);
  check_cuda(cudaEventRecord(event, awaited));
  check_cuda(cudaStreamWaitEvent(waiter, event, cudaEventWaitDefault));
}

}  // namespace

DeviceGuard::DeviceGuard(int device) : device_(device) {
  check_cuda(cudaGetDevice(&previous_));
  if (previous_ != device_) check_cuda(cudaSetDevice(device_));
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

void check_stream(const Communicator& comm, cudaStream_t stream) {
  if (const int device = stream_device(stream); device != comm.device) {
    refuse(ncclUnhandledCudaError,
           "Cuda failure 'invalid resource handle': the stream is on device ", device,
           ", and the communicator on device ", comm.device);
  }
}

void Plan::add_stream(cudaStream_t stream) {
  if (std::ranges::count(streams_, stream) > 0) return;
  const DeviceGuard guard(comm->device);
  check_stream(*comm, stream);
  cudaStreamCaptureStatus status{};
  unsigned long long capture = 0;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, &capture));
  if (!streams_.empty() && capture != capture_) {
    refuse(ncclInvalidUsage, "A communicator's streams in a group must all be in the same capture");
  }
  capture_ = capture;
  streams_.push_back(stream);
}

// Marks this rank's end of each connection, and returns the peers that have not marked theirs.
Ranks Plan::announce(const Segment& segment) const {
  Ranks missing = 0;
  if (!operations.collectives.empty()) {
    if (!segment.self().collectives_connected.exchange(true)) segment.wake_all();
    missing =
        segment.ranks_where([&](int peer) { return !segment.member(peer).collectives_connected; });
  }
  for (const Transfer& transfer : operations.transfers) {
    const int peer = transfer.peer;
    if (peer == segment.rank) continue;
    const bool sends = transfer.direction == Transfer::kSend;
    Channel& channel =
        sends ? segment.channel(segment.rank, peer) : segment.channel(peer, segment.rank);
    auto& near = sends ? channel.sender_connected : channel.receiver_connected;
    const auto& far = sends ? channel.receiver_connected : channel.sender_connected;
    if (!near.exchange(true)) segment.wake(peer);
    if (!far) missing |= only(peer);
  }
  return missing;
}

bool Plan::is_connected() const { return announce(*comm->segment()) == 0; }

void Plan::connect() const {
  const auto segment = comm->segment();
  await_on_host(*segment, comm->aborted, [&] { return announce(*segment); });
}

// One kernel serves all the streams, so each of them waits for the others.
void Plan::launch() {
  check_self_transfers(comm->rank, operations.transfers);
  const auto others = std::span(streams_).subspan(1);
  for (cudaStream_t other : others) make_wait(streams_[0], other);
  const auto kernel =
      std::make_shared<const Launchable>(comm, std::move(operations), capture_ != 0);
  check_cuda(launch_made(streams_[0], [kernel]() -> Job {
    return [launch = std::make_shared<Launch>(kernel)] {
      launch->ticket.await_turn();
      Kernel::run(*launch->kernel->comm, launch->kernel->operations);
    };
  }));
  for (cudaStream_t other : others) make_wait(other, streams_[0]);
}

}  // namespace emulator::nccl
