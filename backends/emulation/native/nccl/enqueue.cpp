// The calls that communicate: each checks its arguments and adds to the plan of the open group.
#include <cstring>

#include "buffers.h"
#include "group.h"

namespace emulator::nccl {
namespace {

struct Call {
  const char* name;
  std::size_t count;
  ncclDataType_t type;
  int root;  // Or the peer.
  cudaStream_t stream;
};

// Checks what all calls have in common, and gives `body` the size of `count` elements.
ncclResult_t enqueue(ncclComm_t handle, const Call& call,
                     const std::function<void(const Comm&, std::size_t)>& body) {
  return in_group(handle, [&](const Comm& comm) {
    if (comm->revoked) refuse(ncclInvalidUsage, call.name, ": communicator was revoked");
    if (comm->finalized) refuse(ncclInvalidUsage, call.name, ": communicator was finalized");
    if (comm->aborted) refuse(ncclInvalidUsage, call.name, ": communicator was aborted");
    if (comm->is_suspended()) {
      refuse(ncclInvalidUsage, call.name, ": communicator is suspended");
    }
    if (call.root < 0 || call.root >= comm->size) {
      refuse(ncclInvalidArgument, call.name, " : invalid root ", call.root,
             " (root should be in the 0..", comm->size, " range)");
    }
    if (call.count > SIZE_MAX / size_of(call.type) / comm->size) {
      refuse(ncclInvalidArgument, call.name, " : invalid count ", call.count);
    }
    body(comm, call.count * size_of(call.type));
  });
}

// A copy, since the op may be destroyed before the group ends.
Reduction resolve(const Communicator& comm, ncclRedOp_t op, ncclDataType_t type) {
  if (op >= 0 && op < ncclNumOps) return {op, type, comm.size};
  const std::lock_guard lock(comm.mutex);
  const auto found = comm.user_ops.find(op);
  if (found == comm.user_ops.end()) {
    refuse(ncclInvalidArgument, "reduction operation ", op, " unknown to this communicator");
  }
  if (found->second.type != type) {
    refuse(ncclInvalidArgument, "A PreMulSum for ", name_of(found->second.type), " was used on ",
           name_of(type));
  }
  return Reduction(found->second);
}

// With one rank a collective is a copy, which NCCL launches at once, even inside a group.
void launch_alone(const Communicator& comm, cudaStream_t stream, const Reduction& reduction,
                  char* output, const char* input, std::size_t bytes) {
  const DeviceGuard guard(comm.device);
  check_stream(comm, stream);
  check_cuda(launch(stream, [=] { reduction.contribute(output, input, bytes); }));
}

void check_reducible(const Communicator& comm, ncclDataType_t type) {
  if (type != ncclFloat8e4m3 && type != ncclFloat8e5m2) return;
  int major = 0;
  check_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, comm.device));
  if (major < 9) refuse(ncclInvalidArgument, "FP8 reductions need compute capability 9.0");
}

ncclResult_t enqueue_collective(const Signature& asked, const void* sendbuff, void* recvbuff,
                                ncclComm_t handle, cudaStream_t stream) {
  const Function function = asked.function;
  const Call call{name_of(function), asked.count, asked.type, asked.root, stream};
  return enqueue(handle, call, [&](const Comm& comm, std::size_t bytes) {
    Collective collective{asked, resolve(*comm, asked.op, asked.type), nullptr, nullptr};
    collective.signature.op = collective.reduction.op();
    if (bytes == 0) return;
    if (function != Function::kBroadcast && function != Function::kAllGather) {
      check_reducible(*comm, asked.type);
    }
    const auto extent = [&](Function wide) { return bytes * (function == wide ? comm->size : 1); };
    if (function != Function::kBroadcast || comm->rank == asked.root) {
      collective.input =
          checked_buffer(*comm, "sendbuff", sendbuff, extent(Function::kReduceScatter));
    }
    if (function != Function::kReduce || comm->rank == asked.root) {
      collective.output = checked_buffer(*comm, "recvbuff", recvbuff, extent(Function::kAllGather));
    }
    if (comm->size == 1) {
      return launch_alone(*comm, stream, collective.reduction, collective.output, collective.input,
                          bytes);
    }
    Plan& plan = plan_for(comm);
    plan.add_stream(stream);
    plan.operations.collectives.push_back(collective);
  });
}

constexpr int kNobody = -1;
constexpr int kEveryone = -2;

// Adds a transfer with one peer, or one with each rank for that rank's part of the buffer.
void add_transfers(const Comm& comm, cudaStream_t stream, Transfer::Direction direction, int peer,
                   const void* buffer, std::size_t bytes) {
  if (peer == kNobody) return;
  const int parts = peer == kEveryone ? comm->size : 1;
  const char* name = direction == Transfer::kSend ? "sendbuff" : "recvbuff";
  char* start = checked_buffer(*comm, name, buffer, bytes * parts);
  Plan& plan = plan_for(comm);
  plan.add_stream(stream);
  for (int part = 0; part < parts; ++part) {
    plan.operations.transfers.push_back(
        {direction, peer == kEveryone ? part : peer, start + part * bytes, bytes});
  }
}

ncclResult_t enqueue_transfer(const Call& call, Transfer::Direction direction, const void* buffer,
                              ncclComm_t handle) {
  return enqueue(handle, call, [&](const Comm& comm, std::size_t bytes) {
    add_transfers(comm, call.stream, direction, call.root, buffer, bytes);
  });
}

struct Route {
  int to;
  int from;
};

// NCCL builds AlltoAll, Gather and Scatter from sends and receives.
[[maybe_unused]] ncclResult_t enqueue_routed(const Call& call, Route of_root, Route of_others,
                                             const void* sendbuff, void* recvbuff,
                                             ncclComm_t handle) {
  return enqueue(handle, call, [&](const Comm& comm, std::size_t bytes) {
    if (bytes == 0) return;
    if (comm->size == 1) {
      return launch_alone(*comm, call.stream, {},
                          checked_buffer(*comm, "recvbuff", recvbuff, bytes),
                          checked_buffer(*comm, "sendbuff", sendbuff, bytes), bytes);
    }
    const Route route = comm->rank == call.root ? of_root : of_others;
    add_transfers(comm, call.stream, Transfer::kSend, route.to, sendbuff, bytes);
    add_transfers(comm, call.stream, Transfer::kReceive, route.from, recvbuff, bytes);
  });
}

}  // namespace
}  // namespace emulator::nccl

using namespace emulator::nccl;

extern "C" {

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  const Signature call{Function::kAllReduce, count, datatype, op, 0};
  return enqueue_collective(call, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  const Signature call{Function::kReduce, count, datatype, op, root};
  return enqueue_collective(call, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  const Signature call{Function::kReduceScatter, recvcount, datatype, op, 0};
  return enqueue_collective(call, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  const Signature call{Function::kAllGather, sendcount, datatype, ncclSum, 0};
  return enqueue_collective(call, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  const Signature call{Function::kBroadcast, count, datatype, ncclSum, root};
  return enqueue_collective(call, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buff, buff, count, datatype, root, comm, stream);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  const Route all{kEveryone, kEveryone};
  return enqueue_routed({"AlltoAll", count, datatype, 0, stream}, all, all, sendbuff, recvbuff,
                        comm);
}

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return enqueue_routed({"Gather", count, datatype, root, stream}, {root, kEveryone},
                        {root, kNobody}, sendbuff, recvbuff, comm);
}

ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream) {
  return enqueue_routed({"Scatter", count, datatype, root, stream}, {kEveryone, root},
                        {kNobody, root}, sendbuff, recvbuff, comm);
}
#endif

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return enqueue_transfer({"Send", count, datatype, peer, stream}, Transfer::kSend, sendbuff, comm);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return enqueue_transfer({"Recv", count, datatype, peer, stream}, Transfer::kReceive, recvbuff,
                          comm);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  // Numbered across communicators, so that none takes another's op for its own.
  static std::atomic<unsigned> created = 0;
  return result_of([&] {
    const Comm found = Communicator::find_ready(comm);
    require_pointer(op, "op");
    require_pointer(scalar, "scalar");
    PreMulSum premul{datatype, {}, nullptr};
    if (residence == ncclScalarDevice) {
      premul.on_device = checked_buffer(*found, "scalar", scalar, size_of(datatype));
    } else if (emulator::is_device_pointer(scalar)) {
      refuse(ncclInvalidArgument, "A scalar given as ncclScalarHostImmediate is on a device");
    } else {
      std::memcpy(premul.immediate.data(), scalar, size_of(datatype));
    }
    *op = static_cast<ncclRedOp_t>(ncclNumOps + created++ % (ncclMaxRedOp - ncclNumOps));
    const std::lock_guard lock(found->mutex);
    found->user_ops[*op] = premul;
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return result_of([&] {
    const Comm found = Communicator::find(comm);
    const std::lock_guard lock(found->mutex);
    if (found->user_ops.erase(op) == 0) {
      refuse(ncclInvalidArgument, "ncclRedOpDestroy : operator unknown to this communicator.");
    }
  });
}

}  // extern "C"
