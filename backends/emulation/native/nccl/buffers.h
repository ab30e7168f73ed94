// The program's buffers, as a communicator sees them.
#pragma once

#include "communicator.h"

namespace emulator::nccl {

// The host view of a buffer. Refuses one that is not wholly in the memory of the communicator's
// device, or in pinned memory.
char* checked_buffer(const Communicator& comm, const char* name, const void* buffer,
                     std::size_t bytes);

}  // namespace emulator::nccl
