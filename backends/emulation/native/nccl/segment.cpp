#include "segment.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>

#include "errors.h"

namespace emulator::nccl {
namespace {

using Clock = std::chrono::steady_clock;

// A process that is killed wakes nobody, so sleepers look for the dead this often.
constexpr std::chrono::nanoseconds kLivenessInterval = std::chrono::milliseconds(100);

std::size_t channels_offset(int size) { return sizeof(Control) + size * kSlots * kCollectiveChunk; }

void sleep_unless_rung(Member& member, std::uint32_t seen) {
  const timespec limit{0, kLivenessInterval.count()};
  ++member.sleepers;
  syscall(SYS_futex, &member.doorbell, FUTEX_WAIT, seen, &limit);
  --member.sleepers;
}

}  // namespace

std::size_t Segment::bytes_for(int size) {
  return channels_offset(size) + kSlots * kChannelChunk * size * size;
}

Segment::Segment(int file, int size, int rank)
    : size(size),
      rank(rank),
      base_(static_cast<char*>(
          mmap(nullptr, bytes_for(size), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0))) {
  check_system(base_ != MAP_FAILED, "mmap");
}

Segment::~Segment() { munmap(base_, bytes_for(size)); }

char* Segment::collective_slot(int of, std::uint64_t step) const {
  return base_ + sizeof(Control) + (of * kSlots + step % kSlots) * kCollectiveChunk;
}

char* Segment::channel_slot(int from, int to, std::uint64_t chunk) const {
  const std::size_t slot = (from * size + to) * kSlots + chunk % kSlots;
  return base_ + channels_offset(size) + slot * kChannelChunk;
}

void Segment::wake(int sleeper) const {
  Member& target = member(sleeper);
  ++target.doorbell;
  if (target.sleepers > 0) syscall(SYS_futex, &target.doorbell, FUTEX_WAKE, INT_MAX);
}

void Segment::wake_all() const {
  for (int sleeper = 0; sleeper < size; ++sleeper) wake(sleeper);
}

bool Segment::has_ended(int peer) const {
  return member(peer).presence >= Presence::kJoined && member(peer).process.has_ended();
}

bool Segment::await(const std::atomic<bool>& aborted, const Progress& progress,
                    const std::function<void(int)>& lost) const {
  auto next_look = Clock::now() + kLivenessInterval;
  Ranks ended = 0;
  Ranks reported = 0;
  while (true) {
    const std::uint32_t seen = self().doorbell;
    const Ranks awaited = progress();
    if (awaited == 0) return true;
    if (aborted) return false;
    // `ended` is older than `awaited`, so a peer that did its part and then exited is not lost.
    while (const Ranks news = awaited & ended & ~reported) {
      reported |= only(std::countr_zero(news));
      lost(std::countr_zero(news));
    }
    if (Clock::now() < next_look) {
      sleep_unless_rung(self(), seen);
      continue;
    }
    ended |= ranks_where([&](int peer) { return (awaited & only(peer)) != 0 && has_ended(peer); });
    next_look = Clock::now() + kLivenessInterval;
  }
}

}  // namespace emulator::nccl
