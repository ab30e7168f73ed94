// A communicator's configuration.
#pragma once

#include "api.h"

namespace emulator::nccl {

// The rest of ncclConfig_t tunes NCCL's algorithms and transports. It is only validated.
struct Config {
  bool blocking = true;
};

// Applies the environment on top of `given`, which may be null.
Config parse_config(const ncclConfig_t* given);

long integer_setting(const char* variable, long fallback);

}  // namespace emulator::nccl
