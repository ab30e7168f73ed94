#include "kernel_order.h"

#include <chrono>

#include "errors.h"

namespace emulator::nccl {

KernelOrder::Ticket::Ticket(KernelOrder& order) : order_(order) {
  const std::lock_guard lock(order_.mutex_);
  number_ = order_.issued_++;
  order_.pending_.insert(number_);
}

KernelOrder::Ticket::~Ticket() {
  const std::lock_guard lock(order_.mutex_);
  order_.pending_.erase(number_);
  order_.changed_.notify_all();
}

void KernelOrder::Ticket::await_turn() const {
  std::unique_lock lock(order_.mutex_);
  order_.changed_.wait(lock, [this] { return *order_.pending_.begin() == number_; });
}

void KernelOrder::await_kernels() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return pending_.empty(); });
}

void KernelOrder::add_graph() {
  const std::lock_guard lock(mutex_);
  ++graphs_;
}

void KernelOrder::remove_graph() {
  const std::lock_guard lock(mutex_);
  --graphs_;
  changed_.notify_all();
}

void KernelOrder::await_graphs() {
  std::unique_lock lock(mutex_);
  const auto none_left = [this] { return graphs_ == 0; };
  // Another thread may be about to destroy them.
  if (changed_.wait_for(lock, std::chrono::seconds(1), none_left)) return;
  explain_hang("a communicator cannot end before the CUDA graphs that captured it are destroyed");
  changed_.wait(lock, none_left);
}

}  // namespace emulator::nccl
