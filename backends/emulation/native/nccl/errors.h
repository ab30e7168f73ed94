// Errors and the debug log. Inside the library an error is an exception, up to the C API.
#pragma once

#include <exception>
#include <sstream>
#include <string>

#include "api.h"

namespace emulator::nccl {

struct Error : std::exception {
  explicit Error(ncclResult_t code) : code(code) {}
  const char* what() const noexcept override { return ncclGetErrorString(code); }

  ncclResult_t code;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

// Logs under NCCL_DEBUG=INFO.
void info(const std::string& message);
// Logs under NCCL_DEBUG=WARN, and sets what ncclGetLastError returns.
void warn(const std::string& message);
// A warning that always reaches stderr, since the program is about to hang with no other clue.
void explain_hang(const std::string& message);

template <class... Parts>
[[noreturn]] void refuse(ncclResult_t code, const Parts&... parts) {
  warn(text(parts...));
  throw Error{code};
}

void require_pointer(const void* pointer, const char* name);
void check_cuda(cudaError_t error);
// For a system call that the emulator needs and real NCCL does not.
void check_system(bool succeeded, const char* call);

// Runs `body`, which returns a result or nothing.
template <class Body>
ncclResult_t result_of(const Body& body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (const Error& error) {
    return error.code;
  }
}

}  // namespace emulator::nccl
