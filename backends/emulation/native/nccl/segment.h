// The shared memory of one communicator: its layout, and the way its ranks wait for each other.
// It starts as zeros, and only the pages that are touched cost memory.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

#include "api.h"
#include "process.h"

namespace emulator::nccl {

constexpr int kMaxRanks = 64;
constexpr std::size_t kCollectiveChunk = std::size_t{1} << 20;
constexpr std::size_t kChannelChunk = std::size_t{1} << 18;
// Chunks alternate between slots, so that one is written while the last is read.
constexpr std::size_t kSlots = 2;

// A set of ranks, a bit for each.
using Ranks = std::uint64_t;

constexpr Ranks only(int rank) { return Ranks{1} << rank; }

enum class Function : int {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kBroadcast,
  kReduce,
};

// What the ranks of a collective must agree on.
struct Signature {
  Function function;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;  // ncclNumOps stands for any PreMulSum.
  int root;

  bool operator==(const Signature&) const = default;
};

// What a rank brings to a call in which the hosts meet.
struct Offer {
  std::array<char, 32> call;
  int color;
  int key;
};

enum class Presence : int { kAwaited, kJoining, kJoined, kAborted, kDestroyed };

// Only its own rank writes to it, but for the doorbell.
struct alignas(64) Member {
  std::atomic<Presence> presence;
  Process process;
  long host;
  int physical_device;

  std::atomic<std::uint32_t> doorbell;
  std::atomic<std::uint32_t> sleepers;

  std::atomic<bool> collectives_connected;
  std::atomic<std::uint64_t> steps_posted;
  std::atomic<std::uint64_t> step_withdrawn;
  std::array<Signature, kSlots> signatures;

  std::atomic<std::uint64_t> offers_posted;
  std::array<Offer, kSlots> offers;
};

// Carries the sends of one rank to another.
struct alignas(64) Channel {
  std::atomic<bool> sender_connected;
  std::atomic<bool> receiver_connected;
  std::atomic<std::uint64_t> chunks_sent;
  std::atomic<std::uint64_t> chunks_received;
  std::array<std::size_t, kSlots> message_bytes;
};

enum class Formation : int { kForming, kFormed, kSizesDiffer, kRankTaken };

struct Control {
  std::atomic<int> size;
  std::atomic<Formation> formation;
  std::array<Member, kMaxRanks> members;
  std::array<std::array<Channel, kMaxRanks>, kMaxRanks> channels;
};

// One rank's mapping.
class Segment {
 public:
  static std::size_t bytes_for(int size);

  Segment(int file, int size, int rank);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  const int size;
  const int rank;

  Control& control() const { return *reinterpret_cast<Control*>(base_); }
  Member& member(int of) const { return control().members[of]; }
  Member& self() const { return member(rank); }
  Channel& channel(int from, int to) const { return control().channels[from][to]; }
  char* collective_slot(int of, std::uint64_t step) const;
  char* channel_slot(int from, int to, std::uint64_t chunk) const;

  template <class Predicate>
  Ranks ranks_where(const Predicate& holds) const {
    Ranks ranks = 0;
    for (int one = 0; one < size; ++one) ranks |= holds(one) ? only(one) : 0;
    return ranks;
  }

  void wake(int sleeper) const;
  void wake_all() const;

  // Does what work it can, and returns the ranks that it still waits for.
  using Progress = std::function<Ranks()>;
  // Sleeps between calls of `progress` until it waits for nobody, or else returns false once
  // `aborted` is set. `lost` hears, once each, of awaited ranks whose process has ended.
  bool await(const std::atomic<bool>& aborted, const Progress& progress,
             const std::function<void(int)>& lost) const;
  bool has_ended(int peer) const;

 private:
  char* base_;
};

}  // namespace emulator::nccl
