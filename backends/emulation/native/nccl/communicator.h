// One rank's side of a communicator.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "bootstrap.h"
#include "config.h"
#include "kernel_order.h"
#include "reduction.h"

namespace emulator::nccl {

class Communicator;
using Comm = std::shared_ptr<Communicator>;

// A nonblocking group whose work goes on in the background.
struct PendingGroup {
  std::vector<Comm> comms;
  std::shared_future<void> end;
};

// Device memory that a communicator holds. The figures are nominal.
constexpr std::size_t kPersistentBytes = std::size_t{4} << 20;
constexpr std::size_t kSuspendableBytes = std::size_t{32} << 20;

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  Communicator(Token token, int size, int rank, int device, Config config);

  // The handle is valid from `publish` to `release`, and is never given out again.
  ncclComm_t publish();
  static Comm find(ncclComm_t handle);
  // Like `find`, for a call that needs the last one to have ended well.
  static Comm find_ready(ncclComm_t handle);

  // Meets the other ranks. A child in the making obeys its parent's `abort_flag`.
  void initialize(const std::atomic<bool>& abort_flag);
  void release(Presence farewell);
  std::shared_ptr<Segment> segment() const;
  void hold_memory(std::size_t bytes);
  bool is_suspended() const;

  ncclResult_t async_error() const;
  void require_ready() const;

  void set_pending_group(PendingGroup group);
  // Makes kernels and host calls stop waiting for peers.
  void raise_abort_flag();
  // Also ends a pending group, which aborts all its communicators, as it does in NCCL.
  void interrupt();
  // After `interrupt`, for a communicator that lives on as the parent of others.
  void recover();

  // Blocks until every rank has made this call, and returns their offers.
  std::vector<Offer> meet(const std::string& call, int color = 0, int key = 0);
  // How many children of this kind there were before, by which their ranks tell them apart.
  int count_child(const std::string& kind);

  const Token token;
  const int size;
  const int rank;
  const int device;
  const Config config;

  std::atomic<bool> aborted = false;
  std::atomic<bool> revoked = false;
  std::atomic<bool> finalized = false;
  // A kernel was cut short, so the ranks are no longer in step.
  std::atomic<bool> out_of_step = false;
  // Of the last nonblocking call.
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::atomic<ncclResult_t> kernel_error = ncclSuccess;
  KernelOrder kernels;

  // Guards all that follows.
  mutable std::mutex mutex;
  std::map<int, PreMulSum> user_ops;
  std::set<void*> registrations;
  std::set<void*> windows;
  std::map<std::string, int> children;

 private:
  ncclComm_t handle_ = nullptr;
  bool released_ = false;
  std::size_t held_memory_ = 0;
  std::shared_ptr<Segment> segment_;
  PendingGroup pending_group_;
};

// An opaque pointer that no other call has returned.
void* new_handle();

}  // namespace emulator::nccl
