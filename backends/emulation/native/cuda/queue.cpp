#include "queue.h"

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "runtime.h"

namespace emulator {
namespace {

// A stream on hardware has no thread, so an idle one must not look like a leak.
constexpr std::chrono::milliseconds kIdleThreadLife{20};

// Signals are for the program's own threads, but for those that a crash raises.
void block_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int crash : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, crash);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void run_queued(const Job& job) {
  if (sticky_error() != cudaSuccess) return;
  try {
    job();
  } catch (const std::exception& error) {
    set_sticky_error(error.what());
  }
}

}  // namespace

Lock lock_streams() {
  static std::mutex mutex;
  return Lock(mutex);
}

bool Position::reached() const { return !queue || queue->ended_ >= jobs; }

void Position::wait(Lock& lock) const {
  if (queue) queue->progressed_.wait(lock, [this] { return reached(); });
}

void Queue::push(Job job) {
  jobs_.push_back(std::move(job));
  ++issued_;
  if (has_thread_) return runnable_.notify_one();
  std::thread([self = shared_from_this()] { self->work(); }).detach();
  has_thread_ = true;
}

void Queue::follow(const Position& position) {
  if (position.reached() || position.queue.get() == this) return;
  push([position] {
    Lock lock = lock_streams();
    position.wait(lock);
  });
}

void Queue::run_now(Lock& lock, const Job& job) {
  ++issued_;
  running_ = true;
  lock.unlock();
  std::exception_ptr failure;
  try {
    job();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  end_job();
  if (!jobs_.empty()) runnable_.notify_one();
  if (failure) std::rethrow_exception(failure);
}

void Queue::work() {
  block_signals();
  pthread_setname_np(pthread_self(), "cuda-stream");
  Lock lock = lock_streams();
  const auto can_run = [this] { return !jobs_.empty() && !running_; };
  while (runnable_.wait_for(lock, kIdleThreadLife, can_run) || !jobs_.empty()) {
    if (!can_run()) continue;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    running_ = true;
    lock.unlock();
    run_queued(job);
    job = nullptr;  // What it holds may call the runtime as it is freed.
    lock.lock();
    end_job();
  }
  has_thread_ = false;
}

void Queue::end_job() {
  running_ = false;
  ++ended_;
  progressed_.notify_all();
}

}  // namespace emulator
