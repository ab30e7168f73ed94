// What runs on a stream: the operations that one group gave to one communicator.
#pragma once

#include <vector>

#include "communicator.h"

namespace emulator::nccl {

// Buffers are host views. One that a rank does not use is null.
struct Collective {
  Signature signature;
  Reduction reduction;
  const char* input;
  char* output;
};

struct Transfer {
  enum Direction { kSend, kReceive };

  Direction direction;
  int peer;
  char* buffer;
  std::size_t bytes;
};

struct Operations {
  std::vector<Collective> collectives;
  std::vector<Transfer> transfers;
};

// One run of a kernel. A captured one has a run for each replay.
class Kernel {
 public:
  static void run(Communicator& comm, const Operations& operations);

  // Sleeps until `progress` waits for nobody. Only an abort ends it sooner, by unwinding the run.
  void await(const Segment::Progress& progress) const;
  // Names a misuse, makes `error` the async error, and stays stuck until the abort.
  [[noreturn]] void hang(ncclResult_t error, const std::string& misuse) const;

  Communicator& comm;
  const Segment& segment;
};

// collectives.cpp
const char* name_of(Function function);
void run_collective(const Kernel& kernel, const Collective& collective);

// transfers.cpp
// Refuses sends to self that the receives from self do not match.
void check_self_transfers(int rank, const std::vector<Transfer>& transfers);
void run_transfers(const Kernel& kernel, const std::vector<Transfer>& transfers);

}  // namespace emulator::nccl
