// A collective is a series of steps. In each, every rank fills a slot of its own, waits for the
// others to fill theirs, and reads what it needs. Posting a step shows that a rank has read the
// one before, so two slots are enough.
#include <algorithm>
#include <cstring>

#include "errors.h"
#include "kernel.h"

namespace emulator::nccl {
namespace {

// Up to this size, reducing everything on every rank is cheaper than a second step.
constexpr std::size_t kSmallAllReduce = std::size_t{32} << 10;
// A multiple of every type's size.
constexpr std::size_t kGrain = 64;

std::string describe(const Signature& call) {
  std::string about = text(name_of(call.function), "(", call.count, " x ", name_of(call.type));
  if (call.function != Function::kAllGather && call.function != Function::kBroadcast) {
    about += text(", ", name_of(call.op));
  }
  if (call.function == Function::kBroadcast || call.function == Function::kReduce) {
    about += text(", root ", call.root);
  }
  return about + ")";
}

// Hardware hangs if the traffic differs. Otherwise it would give garbage, so we give an error.
bool has_same_traffic(const Signature& one, const Signature& other) {
  return one.function == other.function && one.root == other.root &&
         one.count * size_of(one.type) == other.count * size_of(other.type);
}

class Steps {
 public:
  Steps(const Kernel& kernel, const Collective& collective)
      : kernel_(kernel),
        segment_(kernel.segment),
        call_(collective.signature),
        reduction_(collective.reduction),
        input_(collective.input),
        output_(collective.output),
        bytes_(call_.count * size_of(call_.type)) {}

  void run() {
    const bool scatters = call_.function == Function::kReduceScatter;
    const std::size_t chunk = kCollectiveChunk / (scatters ? segment_.size : 1) / kGrain * kGrain;
    for (std::size_t at = 0; at < bytes_; at += chunk) run_chunk(at, std::min(chunk, bytes_ - at));
  }

 private:
  void run_chunk(std::size_t at, std::size_t bytes) {
    switch (call_.function) {
      case Function::kAllReduce:
        return all_reduce(at, bytes);
      case Function::kAllGather:
        return all_gather(at, bytes);
      case Function::kReduceScatter:
        return reduce_scatter(at, bytes);
      case Function::kBroadcast:
        return broadcast(at, bytes);
      case Function::kReduce:
        return reduce(at, bytes);
    }
  }

  void all_reduce(std::size_t at, std::size_t bytes) {
    reduction_.contribute(outbox(), input_ + at, bytes);
    exchange();
    if (segment_.size == 2 || bytes <= kSmallAllReduce) return combine(output_ + at, 0, bytes);
    const std::size_t share = (bytes / segment_.size / kGrain + 1) * kGrain;
    const auto start = [&](int rank) { return std::min(rank * share, bytes); };
    const auto length = [&](int rank) { return start(rank + 1) - start(rank); };
    combine(outbox(), start(segment_.rank), length(segment_.rank));
    exchange();
    for (int peer = 0; peer < segment_.size; ++peer) {
      std::memcpy(output_ + at + start(peer), inbox(peer), length(peer));
    }
  }

  void all_gather(std::size_t at, std::size_t bytes) {
    std::memcpy(outbox(), input_ + at, bytes);
    exchange();
    for (int peer = 0; peer < segment_.size; ++peer) {
      std::memcpy(output_ + peer * bytes_ + at, inbox(peer), bytes);
    }
  }

  void reduce_scatter(std::size_t at, std::size_t bytes) {
    for (int peer = 0; peer < segment_.size; ++peer) {
      reduction_.contribute(outbox() + peer * bytes, input_ + peer * bytes_ + at, bytes);
    }
    exchange();
    combine(output_ + at, segment_.rank * bytes, bytes);
  }

  void broadcast(std::size_t at, std::size_t bytes) {
    if (segment_.rank == call_.root) std::memcpy(outbox(), input_ + at, bytes);
    exchange();
    if (output_ != input_) std::memcpy(output_ + at, inbox(call_.root), bytes);
  }

  void reduce(std::size_t at, std::size_t bytes) {
    reduction_.contribute(outbox(), input_ + at, bytes);
    exchange();
    if (segment_.rank == call_.root) combine(output_ + at, 0, bytes);
  }

  std::uint64_t posted() const { return segment_.self().steps_posted; }
  char* outbox() const { return segment_.collective_slot(segment_.rank, posted() + 1); }
  const char* inbox(int peer) const { return segment_.collective_slot(peer, posted()); }

  void combine(char* to, std::size_t offset, std::size_t bytes) const {
    std::array<const char*, kMaxRanks> from{};
    for (int peer = 0; peer < segment_.size; ++peer) from[peer] = inbox(peer) + offset;
    reduction_.combine(to, std::span(from).first(segment_.size), bytes);
  }

  void exchange() {
    if (kernel_.comm.aborted) throw Error{ncclInternalError};
    Member& self = segment_.self();
    const std::uint64_t step = posted() + 1;
    self.signatures[step % kSlots] = call_;
    self.steps_posted = step;
    const auto missing = [&] {
      return segment_.ranks_where([&](int peer) {
        const Member& other = segment_.member(peer);
        return other.steps_posted < step || other.step_withdrawn == step;
      });
    };
    if (missing() == 0) {
      segment_.wake_all();
    } else if (const ncclResult_t error = result_of([&] { kernel_.await(missing); })) {
      // A peer that comes later must not finish with a rank that has aborted.
      self.step_withdrawn = step;
      throw Error{error};
    }
    check_agreement(step);
  }

  void check_agreement(std::uint64_t step) const {
    for (int peer = 0; peer < segment_.size; ++peer) {
      const Signature& other = segment_.member(peer).signatures[step % kSlots];
      if (other == call_) continue;
      kernel_.hang(has_same_traffic(call_, other) ? ncclInvalidUsage : ncclSuccess,
                   text("rank ", segment_.rank, " called ", describe(call_), " while rank ", peer,
                        " called ", describe(other)));
    }
  }

  const Kernel& kernel_;
  const Segment& segment_;
  const Signature& call_;
  const Reduction& reduction_;
  const char* const input_;
  char* const output_;
  const std::size_t bytes_;
};

}  // namespace

const char* name_of(Function function) {
  constexpr std::array kNames = {"AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce"};
  return kNames.at(static_cast<std::size_t>(function));
}

void run_collective(const Kernel& kernel, const Collective& collective) {
  Steps(kernel, collective).run();
}

}  // namespace emulator::nccl
