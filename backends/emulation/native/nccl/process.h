// Tells whether a peer's process has ended, with no descriptor or thread kept for it.
#pragma once

#include <cstdint>

namespace emulator::nccl {

struct Process {
  int pid;
  std::uint64_t start_time;  // Tells it from a later process with the same pid.

  static Process current();
  bool has_ended() const;
};

}  // namespace emulator::nccl
