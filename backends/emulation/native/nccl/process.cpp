#include "process.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <optional>

#include "errors.h"

namespace emulator::nccl {
namespace {

struct Status {
  char state = 0;
  std::uint64_t start_time = 0;
};

std::optional<Status> read_status(int pid) {
  std::ifstream file(text("/proc/", pid, "/stat"));
  std::ostringstream content;
  content << file.rdbuf();
  // The second field, the command's name, may hold spaces and parentheses.
  const std::string line = content.str();
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  Status status;
  fields >> status.state;
  std::string skipped;
  for (int field = 4; field < 22; ++field) fields >> skipped;
  return fields >> status.start_time ? std::optional(status) : std::nullopt;
}

}  // namespace

Process Process::current() {
  return {getpid(), read_status(getpid()).value_or(Status{}).start_time};
}

bool Process::has_ended() const {
  const auto status = read_status(pid);
  if (!status) return kill(pid, 0) != 0 && errno == ESRCH;
  return status->state == 'Z' || (start_time != 0 && status->start_time != start_time);
}

}  // namespace emulator::nccl
