// The queue behind a stream. One mutex guards all queues, events and captures.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "emulator.h"

namespace emulator {

using Lock = std::unique_lock<std::mutex>;

Lock lock_streams();

class Queue;

// A point in a queue: it is reached when that many jobs have ended.
struct Position {
  std::shared_ptr<Queue> queue;
  std::uint64_t jobs = 0;

  bool reached() const;
  void wait(Lock& lock) const;
};

// Every method needs the lock.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  bool idle() const { return ended_ == issued_; }
  Position end() { return {shared_from_this(), issued_}; }
  void push(Job job);
  // Holds back later jobs until `position` is reached.
  void follow(const Position& position);
  // Runs `job` on the calling thread, with the lock released. The queue must be idle.
  void run_now(Lock& lock, const Job& job);

 private:
  friend struct Position;

  void work();
  void end_job();

  std::deque<Job> jobs_;
  std::uint64_t issued_ = 0;
  std::uint64_t ended_ = 0;
  bool running_ = false;
  bool has_thread_ = false;
  std::condition_variable runnable_;
  std::condition_variable progressed_;
};

}  // namespace emulator
