// The sends and receives of one kernel. Those on one channel keep their order, and all channels
// progress side by side.
#include <algorithm>
#include <cstring>

#include "errors.h"
#include "kernel.h"

namespace emulator::nccl {
namespace {

std::vector<Transfer> select(const std::vector<Transfer>& transfers, Transfer::Direction direction,
                             int peer) {
  std::vector<Transfer> selected;
  std::ranges::copy_if(transfers, std::back_inserter(selected), [&](const Transfer& transfer) {
    return transfer.direction == direction && transfer.peer == peer;
  });
  return selected;
}

// This rank's end of one channel. An empty message is one empty chunk.
class Endpoint {
 public:
  Endpoint(const Kernel& kernel, std::vector<Transfer> messages)
      : kernel_(kernel), segment_(kernel.segment), messages_(std::move(messages)) {}

  // Returns the peer, until all messages have been received.
  Ranks progress() {
    const int peer = messages_[0].peer;
    const bool done = messages_[0].direction == Transfer::kSend ? send(peer) : receive(peer);
    return done ? 0 : only(peer);
  }

 private:
  bool send(int peer) {
    Channel& channel = segment_.channel(segment_.rank, peer);
    while (has_more() && channel.chunks_sent - channel.chunks_received < kSlots) {
      const std::uint64_t number = channel.chunks_sent;
      channel.message_bytes[number % kSlots] = messages_[next_].bytes;
      std::ranges::copy(take_chunk(), segment_.channel_slot(segment_.rank, peer, number));
      ++channel.chunks_sent;
      segment_.wake(peer);
    }
    return !has_more() && channel.chunks_received == channel.chunks_sent;
  }

  bool receive(int peer) {
    Channel& channel = segment_.channel(peer, segment_.rank);
    while (has_more() && channel.chunks_received < channel.chunks_sent) {
      const std::uint64_t number = channel.chunks_received;
      const std::size_t sent = channel.message_bytes[number % kSlots];
      if (sent != messages_[next_].bytes) {
        kernel_.hang(ncclInvalidUsage,
                     text("rank ", segment_.rank, " receives ", messages_[next_].bytes,
                          " bytes from rank ", peer, ", which sends ", sent));
      }
      const std::span<char> chunk = take_chunk();
      std::copy_n(segment_.channel_slot(peer, segment_.rank, number), chunk.size(), chunk.begin());
      ++channel.chunks_received;
      segment_.wake(peer);
    }
    return !has_more();
  }

  bool has_more() const { return next_ < messages_.size(); }

  std::span<char> take_chunk() {
    const Transfer& message = messages_[next_];
    const std::span chunk(message.buffer + at_, std::min(kChannelChunk, message.bytes - at_));
    at_ += chunk.size();
    if (at_ == message.bytes) {
      ++next_;
      at_ = 0;
    }
    return chunk;
  }

  const Kernel& kernel_;
  const Segment& segment_;
  std::vector<Transfer> messages_;
  std::size_t next_ = 0;
  std::size_t at_ = 0;
};

}  // namespace

void check_self_transfers(int rank, const std::vector<Transfer>& transfers) {
  const auto sends = select(transfers, Transfer::kSend, rank);
  const auto receives = select(transfers, Transfer::kReceive, rank);
  if (sends.size() > receives.size()) {
    refuse(ncclInvalidUsage, "Trying to send to self without a matching recv");
  }
  if (sends.size() < receives.size()) {
    refuse(ncclInvalidUsage, "Trying to recv to self without a matching send");
  }
  if (!std::ranges::equal(sends, receives, {}, &Transfer::bytes, &Transfer::bytes)) {
    refuse(ncclInvalidUsage, "A send to self and its recv differ in size");
  }
}

// A send to self takes the same path as any other, through the channel from a rank to itself.
void run_transfers(const Kernel& kernel, const std::vector<Transfer>& transfers) {
  std::vector<Endpoint> endpoints;
  for (const auto direction : {Transfer::kSend, Transfer::kReceive}) {
    for (int peer = 0; peer < kernel.segment.size; ++peer) {
      auto messages = select(transfers, direction, peer);
      if (!messages.empty()) endpoints.emplace_back(kernel, std::move(messages));
    }
  }
  kernel.await([&] {
    Ranks awaited = 0;
    for (Endpoint& endpoint : endpoints) awaited |= endpoint.progress();
    return awaited;
  });
}

}  // namespace emulator::nccl
