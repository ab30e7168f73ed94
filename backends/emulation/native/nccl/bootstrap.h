// How the ranks of a new communicator find each other.
#pragma once

#include <memory>
#include <string>

#include "segment.h"

namespace emulator::nccl {

// The name of a communicator, the same on all its ranks.
struct Token {
  std::uint64_t family;  // Random, and shared with the communicators that descend from it.
  std::uint64_t lineage;

  static Token random();
  static Token from(const ncclUniqueId& id);
  ncclUniqueId unique_id() const;
  Token child(const std::string& label) const;

  auto operator<=>(const Token&) const = default;
};

// Blocks until all ranks have come.
std::shared_ptr<Segment> bootstrap(const Token& token, int size, int rank, int physical_device,
                                   const std::atomic<bool>& aborted);

// Like `Segment::await`, for the host: a lost peer and an abort are errors of the call.
void await_on_host(const Segment& segment, const std::atomic<bool>& aborted,
                   const Segment::Progress& progress);

}  // namespace emulator::nccl
