// The host's part in a kernel: collecting its operations, connecting to their peers, launching it.
#pragma once

#include <vector>

#include "emulator.h"
#include "kernel.h"

namespace emulator::nccl {

class Plan {
 public:
  explicit Plan(Comm comm) : comm(std::move(comm)) {}

  void add_stream(cudaStream_t stream);
  // The first collective waits for all ranks, and the first transfer each way for its peer.
  bool is_connected() const;
  void connect() const;
  // With the communicator's device current.
  void launch();

  Comm comm;
  Operations operations;

 private:
  Ranks announce(const Segment& segment) const;

  std::vector<cudaStream_t> streams_;
  unsigned long long capture_ = 0;
};

// Makes a device current for a scope. To switch back creates a context, as it does in NCCL.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  int device_;
  int previous_ = 0;
};

// With the communicator's device current.
void check_stream(const Communicator& comm, cudaStream_t stream);

}  // namespace emulator::nccl
