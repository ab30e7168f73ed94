#include "errors.h"

#include <strings.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>

#include "../cuda/runtime.h"

namespace emulator::nccl {
namespace {

enum class Level { kQuiet, kWarn, kInfo };

Level log_level() {
  const char* setting = std::getenv("NCCL_DEBUG");
  const auto is = [&](const char* name) { return setting && strcasecmp(setting, name) == 0; };
  if (is("INFO") || is("TRACE")) return Level::kInfo;
  return is("WARN") ? Level::kWarn : Level::kQuiet;
}

std::FILE* open_log() {
  const char* setting = std::getenv("NCCL_DEBUG_FILE");
  if (setting == nullptr) return stdout;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::string path = setting;
  for (const auto& [field, value] : {std::pair{"%h", text(host.data())}, {"%p", text(getpid())}}) {
    if (const auto at = path.find(field); at != std::string::npos) path.replace(at, 2, value);
  }
  std::FILE* file = std::fopen(path.c_str(), "we");
  return file != nullptr ? file : stdout;
}

void log(Level level, const std::string& message) {
  if (log_level() < level) return;
  static std::FILE* const file = open_log();
  std::fprintf(file, "[%d] NCCL %s %s\n", getpid(), level == Level::kWarn ? "WARN" : "INFO",
               message.c_str());
  std::fflush(file);
}

struct LastError {
  std::mutex mutex;
  std::string message;
};

}  // namespace

void info(const std::string& message) { log(Level::kInfo, message); }

void warn(const std::string& message) {
  log(Level::kWarn, message);
  auto& last = immortal<LastError>();
  const std::lock_guard lock(last.mutex);
  last.message = message;
}

void explain_hang(const std::string& message) {
  std::fprintf(stderr, "NCCL misuse: %s\n", message.c_str());
  warn(message);
}

void require_pointer(const void* pointer, const char* name) {
  if (pointer == nullptr) refuse(ncclInvalidArgument, name, " argument is NULL");
}

void check_cuda(cudaError_t error) {
  if (error == cudaSuccess) return;
  refuse(ncclUnhandledCudaError, "Cuda failure '", cudaGetErrorString(error), "'");
}

void check_system(bool succeeded, const char* call) {
  if (succeeded) return;
  const std::string why = std::generic_category().message(errno);
  refuse(ncclSystemError, own_fault(text(call, " failed: ", why)));
}

}  // namespace emulator::nccl

using namespace emulator::nccl;

extern "C" {

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::array<char, 1024> copy;
  auto& last = emulator::immortal<LastError>();
  const std::lock_guard lock(last.mutex);
  std::snprintf(copy.data(), copy.size(), "%s", last.message.c_str());
  return copy.data();
}

// Programs match on these, so they are NCCL's own.
const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kTexts = {
      "no error",
      "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
      "unhandled system error (run with NCCL_DEBUG=INFO for details)",
      "internal error - please report this issue to the NCCL developers",
      "invalid argument (run with NCCL_DEBUG=WARN for details)",
      "invalid usage (run with NCCL_DEBUG=WARN for details)",
      "remote process exited or there was a network error",
      "NCCL operation in progress",
      "timeout",
  };
  const auto index = static_cast<std::size_t>(result);
  return index < ncclNumResults && index < kTexts.size() ? kTexts[index] : "unknown result code";
}

ncclResult_t ncclGetVersion(int* version) {
  if (version == nullptr) return ncclInvalidArgument;
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

}  // extern "C"
