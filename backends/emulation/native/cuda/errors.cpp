// CUDA's error codes, and the emulator's own faults.
#include <atomic>
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "runtime.h"

namespace emulator {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
std::atomic<cudaError_t> sticky{cudaSuccess};

struct Wording {
  cudaError_t code;
  const char* name;
  const char* text;
};

// The codes that the emulator returns. Programs search errors for these words.
#define WORDING(code, text) \
  Wording { code, #code, text }
constexpr Wording kWordings[] = {
    WORDING(cudaSuccess, "no error"),
    WORDING(cudaErrorInvalidValue, "invalid argument"),
    WORDING(cudaErrorMemoryAllocation, "out of memory"),
    WORDING(cudaErrorInitializationError, "initialization error"),
    WORDING(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    WORDING(cudaErrorInvalidDevice, "invalid device ordinal"),
    WORDING(cudaErrorPeerAccessUnsupported,
            "peer access is not supported between these two devices"),
    WORDING(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    WORDING(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    WORDING(cudaErrorSymbolNotFound, "named symbol not found"),
    WORDING(cudaErrorNotReady, "device not ready"),
    WORDING(cudaErrorAssert, "device-side assert triggered"),
    WORDING(cudaErrorHostMemoryAlreadyRegistered,
            "part or all of the requested memory range is already mapped"),
    WORDING(cudaErrorHostMemoryNotRegistered,
            "pointer does not correspond to a registered memory region"),
    WORDING(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    WORDING(cudaErrorStreamCaptureInvalidated,
            "operation failed due to a previous error during capture"),
    WORDING(cudaErrorStreamCaptureMerge,
            "operation would result in a merge of separate capture sequences"),
    WORDING(cudaErrorStreamCaptureUnmatched,
            "capture was not ended in the same stream as it began"),
    WORDING(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    WORDING(cudaErrorStreamCaptureIsolation,
            "dependency created on uncaptured work in another stream"),
    WORDING(cudaErrorStreamCaptureImplicit,
            "operation would make the legacy stream depend on a capturing blocking stream"),
    WORDING(cudaErrorCapturedEvent,
            "operation not permitted on an event last recorded in a capturing stream"),
    WORDING(cudaErrorStreamCaptureWrongThread,
            "attempt to terminate a thread-local capture sequence from another thread"),
};

Wording wording(cudaError_t code) {
  for (const Wording& known : kWordings) {
    if (known.code == code) return known;
  }
  return {code, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

std::string own_fault(const std::string& what) {
  std::string text = "c10d-cts emulator: " + what;
  std::fprintf(stderr, "%s\n", text.c_str());
  return text;
}

// An exception and not a code, since callers may drop a code and go on.
void not_emulated(const std::string& what) {
  throw std::runtime_error(own_fault(what + " is not emulated"));
}

cudaError_t fail(cudaError_t error) { return last_error = error; }

void set_sticky_error(const std::string& why) {
  std::fprintf(stderr, "A CUDA kernel failed: %s\n", why.c_str());
  sticky = cudaErrorAssert;
}

cudaError_t sticky_error() { return sticky; }

}  // namespace emulator

using namespace emulator;

extern "C" {

// The generated stubs call this.
void emulator_not_emulated(const char* name) { not_emulated(name); }

cudaError_t cudaPeekAtLastError() { return last_error != cudaSuccess ? last_error : sticky.load(); }

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) { return wording(error).name; }

const char* cudaGetErrorString(cudaError_t error) { return wording(error).text; }

}  // extern "C"
