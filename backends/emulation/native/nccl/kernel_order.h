// NCCL runs the kernels of one communicator one at a time, in the order of their launches,
// whatever their streams.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

namespace emulator::nccl {

class KernelOrder {
 public:
  // A launch's place in line, which it leaves when it is destroyed, whether it ran or not.
  class Ticket {
   public:
    explicit Ticket(KernelOrder& order);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    void await_turn() const;

   private:
    KernelOrder& order_;
    std::uint64_t number_;
  };

  void await_kernels();

  // A graph that has captured a kernel may launch it again, for as long as the graph lives.
  void add_graph();
  void remove_graph();
  void await_graphs();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t issued_ = 0;
  std::set<std::uint64_t> pending_;
  int graphs_ = 0;
};

}  // namespace emulator::nccl
