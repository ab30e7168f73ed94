// How much of each device's memory the processes of one emulated host hold.
//
// A process publishes its figure as the length of a read lock on the emulator's own library file,
// at an offset made of host, device and pid. Nothing is written, and the kernel drops the lock
// however the process ends.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "runtime.h"

namespace emulator {
namespace {

constexpr off_t kProcessSpan = off_t{1} << 14;
constexpr off_t kDeviceSpan = kProcessSpan << 22;  // Linux's pids have 22 bits.
constexpr off_t kHosts = off_t{1} << 20;
static_assert(kDeviceMemory / kPageSize < kProcessSpan);

off_t device_offset(int physical) {
  const char* setting = std::getenv("C10D_CTS_EMULATED_HOST");
  const off_t host = setting != nullptr ? std::strtol(setting, nullptr, 10) & (kHosts - 1) : 0;
  return (host * kMaxDevices + physical) * kDeviceSpan;
}

class Usage {
 public:
  std::mutex mutex;

  void change(int physical, std::ptrdiff_t bytes) {
    held_[physical] += bytes;
    const off_t start = device_offset(physical) + getpid() * kProcessSpan;
    const auto pages = static_cast<off_t>(held_[physical] / kPageSize);
    if (pages > 0) control(F_SETLK, F_RDLCK, start, start + pages);
    control(F_SETLK, F_UNLCK, start + pages, start + kProcessSpan);
  }

  std::vector<ProcessUsage> by_process(int physical) const {
    std::vector<ProcessUsage> found;
    // The kernel reports only the locks of other processes.
    if (held_[physical] > 0) found.push_back({getpid(), held_[physical]});
    collect(device_offset(physical), device_offset(physical) + kDeviceSpan, found);
    return found;
  }

  std::size_t total(int physical) const {
    std::size_t bytes = 0;
    for (const ProcessUsage& process : by_process(physical)) bytes += process.bytes;
    return bytes;
  }

 private:
  static int open_library() {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&device_offset), &library);
    return open(library.dli_fname, O_RDONLY | O_CLOEXEC);
  }

  struct flock control(int command, short type, off_t start, off_t end) const {
    struct flock lock{};
    lock.l_type = type;
    lock.l_whence = SEEK_SET;
    lock.l_start = start;
    lock.l_len = end - start;
    if (fcntl(file_, command, &lock) != 0) {
      throw std::runtime_error(
          own_fault(std::string("cannot lock its library file: ") + std::strerror(errno)));
    }
    return lock;
  }

  void collect(off_t start, off_t end, std::vector<ProcessUsage>& found) const {
    if (start >= end) return;
    const struct flock lock = control(F_GETLK, F_WRLCK, start, end);
    if (lock.l_type == F_UNLCK) return;
    found.push_back({lock.l_pid, lock.l_len * kPageSize});
    collect(start, lock.l_start, found);
    collect(lock.l_start + kProcessSpan, end, found);
  }

  const int file_ = open_library();
  std::array<std::size_t, kMaxDevices> held_{};
};

}  // namespace

bool reserve_memory(int physical, std::size_t bytes) {
  Usage& usage = immortal<Usage>();
  const std::lock_guard lock(usage.mutex);
  if (bytes > kDeviceMemory || usage.total(physical) + bytes > kDeviceMemory) return false;
  usage.change(physical, static_cast<std::ptrdiff_t>(bytes));
  return true;
}

void release_memory(int physical, std::size_t bytes) {
  Usage& usage = immortal<Usage>();
  const std::lock_guard lock(usage.mutex);
  usage.change(physical, -static_cast<std::ptrdiff_t>(bytes));
}

std::vector<ProcessUsage> memory_by_process(int physical) {
  Usage& usage = immortal<Usage>();
  const std::lock_guard lock(usage.mutex);
  return usage.by_process(physical);
}

std::size_t memory_in_use(int physical) {
  Usage& usage = immortal<Usage>();
  const std::lock_guard lock(usage.mutex);
  return std::min(usage.total(physical), kDeviceMemory);
}

}  // namespace emulator
