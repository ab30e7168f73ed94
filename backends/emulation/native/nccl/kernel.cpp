#include "kernel.h"

#include "errors.h"

namespace emulator::nccl {

void Kernel::run(Communicator& comm, const Operations& operations) {
  const ncclResult_t result = result_of([&] {
    if (comm.aborted) throw Error{ncclInternalError};
    const auto segment = comm.segment();
    const Kernel kernel{comm, *segment};
    if (comm.out_of_step) {
      kernel.hang(ncclInvalidUsage, "a communicator was used after its kernels were aborted");
    }
    for (const Collective& collective : operations.collectives) run_collective(kernel, collective);
    if (!operations.transfers.empty()) run_transfers(kernel, operations.transfers);
  });
  // An aborted kernel ends like any other, with its outputs unfinished.
  if (result != ncclSuccess) comm.out_of_step = true;
}

void Kernel::await(const Segment::Progress& progress) const {
  const auto lost = [this](int peer) {
    if (segment.member(peer).presence == Presence::kDestroyed) {
      return explain_hang(text("rank ", comm.rank, " waits for rank ", peer,
                               ", which has destroyed its communicator and exited"));
    }
    warn(text("Connection closed by remote peer: the process of rank ", peer, " has ended"));
    comm.kernel_error = ncclRemoteError;
  };
  if (!segment.await(comm.aborted, progress, lost)) throw Error{ncclInternalError};
}

void Kernel::hang(ncclResult_t error, const std::string& misuse) const {
  explain_hang(misuse);
  if (error != ncclSuccess) comm.kernel_error = error;
  while (true) await([this] { return only(comm.rank); });
}

}  // namespace emulator::nccl
