// The first rank to come binds an abstract socket named after the token, and hands a memfd to the
// others. Neither has a name in a file system, so nothing outlives the processes.
#include "bootstrap.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>

#include "config.h"
#include "emulator.h"
#include "errors.h"

namespace emulator::nccl {
namespace {

// With NCCL_HOSTID, ranks on one GPU can pose as different hosts.
long host_id() {
  const char* claimed = std::getenv("NCCL_HOSTID");
  if (claimed == nullptr) return integer_setting("C10D_CTS_EMULATED_HOST", 0);
  return static_cast<long>(std::hash<std::string>{}(claimed));
}

constexpr char kIdMagic[] = "c10d-cts emulated NCCL";
// How long an abort may go unnoticed while a rank waits on a socket.
constexpr int kPollMilliseconds = 20;

class Descriptor {
 public:
  Descriptor(int number, const char* call) : number_(number) { check_system(number >= 0, call); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  operator int() const { return number_; }

 private:
  int number_;
};

struct Address {
  explicit Address(const Token& token) {
    const std::string name = text("c10d-cts-nccl-", std::hex, token.family, "-", token.lineage);
    name.copy(&local.sun_path[1], sizeof local.sun_path - 1);
    length = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  }
  const sockaddr* generic() const { return reinterpret_cast<const sockaddr*>(&local); }

  sockaddr_un local{AF_UNIX, {}};
  socklen_t length;
};

// One byte, with room for one descriptor.
struct Envelope {
  char byte = 0;
  iovec payload{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr header{nullptr, 0, &payload, 1, control, sizeof control, 0};
};

bool send_file(int socket, int file) {
  Envelope envelope;
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_len = CMSG_LEN(sizeof file);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  return sendmsg(socket, &envelope.header, MSG_NOSIGNAL) == 1;
}

// -1 if the other end went away.
int receive_file(int socket) {
  Envelope envelope;
  if (recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC) != 1) return -1;
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  errno = EMFILE;  // The one reason for a message to lose its descriptor.
  check_system(rights != nullptr, "recvmsg");
  int file = -1;
  std::memcpy(&file, CMSG_DATA(rights), sizeof file);
  return file;
}

// Abstract sockets have no permissions of their own.
bool is_same_user(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

bool becomes_readable(int socket) {
  pollfd request{socket, POLLIN, 0};
  return poll(&request, 1, kPollMilliseconds) > 0;
}

[[noreturn]] void refuse_aborted() {
  refuse(ncclInternalError, "The communicator was aborted while it waited for its peers");
}

[[noreturn]] void refuse_lost(int peer) {
  refuse(ncclRemoteError, "Connection closed by remote peer: the process of rank ", peer,
         " has ended");
}

class Rendezvous {
 public:
  Rendezvous(int size, int rank, int physical_device, const std::atomic<bool>& aborted)
      : size_(size), rank_(rank), physical_device_(physical_device), aborted_(aborted) {}

  std::shared_ptr<Segment> meet(const Address& address) {
    try {
      while (!try_to_meet(address)) {
        // The first rank is between bind and listen, or has just given up.
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (aborted_) refuse_aborted();
      }
      check_formation();
      return segment_;
    } catch (const Error&) {
      if (joined_) segment_->self().presence = Presence::kAborted;
      throw;
    }
  }

 private:
  bool try_to_meet(const Address& address) {
    const Descriptor end(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
    if (bind(end, address.generic(), address.length) == 0) {
      serve(end);
      return true;
    }
    check_system(errno == EADDRINUSE, "bind");
    return connect(end, address.generic(), address.length) == 0 && visit(end);
  }

  void serve(int listener) {
    check_system(listen(listener, kMaxRanks) == 0, "listen");
    const Descriptor file(memfd_create("c10d-cts-nccl", MFD_CLOEXEC), "memfd_create");
    check_system(ftruncate(file, static_cast<off_t>(Segment::bytes_for(size_))) == 0, "ftruncate");
    join(file);
    for (int served = 1; served < size_ && is_forming();) {
      if (aborted_) refuse_aborted();
      if (becomes_readable(listener)) {
        const Descriptor guest(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), "accept");
        if (is_same_user(guest) && send_file(guest, file)) ++served;
      } else {
        for (int peer = 0; peer < size_; ++peer) {
          if (segment_->has_ended(peer)) refuse_lost(peer);
        }
      }
    }
    await_on_host(*segment_, aborted_, [&] {
      const auto absent = [&](int peer) {
        return segment_->member(peer).presence != Presence::kJoined;
      };
      return is_forming() ? segment_->ranks_where(absent) : 0;
    });
    conclude(Formation::kFormed);
  }

  bool visit(int socket) {
    if (!is_same_user(socket)) refuse(ncclInvalidUsage, "Another user has this ncclUniqueId");
    while (!becomes_readable(socket)) {
      if (aborted_) refuse_aborted();
    }
    const int file = receive_file(socket);
    if (file < 0) return false;
    join(Descriptor(file, "recvmsg"));
    const Ranks everyone = segment_->ranks_where([](int) { return true; });
    await_on_host(*segment_, aborted_, [&] { return is_forming() ? everyone : 0; });
    return true;
  }

  void join(int file) {
    segment_ = std::make_shared<Segment>(file, size_, rank_);
    int size = 0;
    if (!segment_->control().size.compare_exchange_strong(size, size_) && size != size_) {
      return conclude(Formation::kSizesDiffer);
    }
    Member& self = segment_->self();
    Presence awaited = Presence::kAwaited;
    if (!self.presence.compare_exchange_strong(awaited, Presence::kJoining)) {
      return conclude(Formation::kRankTaken);
    }
    self.process = Process::current();
    self.host = host_id();
    self.physical_device = physical_device_;
    self.presence = Presence::kJoined;
    joined_ = true;
    segment_->wake_all();
  }

  bool is_forming() const { return segment_->control().formation == Formation::kForming; }

  void conclude(Formation outcome) const {
    Formation forming = Formation::kForming;
    segment_->control().formation.compare_exchange_strong(forming, outcome);
    segment_->wake_all();
  }

  void check_formation() const {
    const Formation formation = segment_->control().formation;
    if (formation == Formation::kSizesDiffer) {
      refuse(ncclInvalidUsage, "Ranks disagree on the size of their communicator: rank ", rank_,
             " says ", size_);
    }
    if (formation == Formation::kRankTaken) {
      refuse(ncclInvalidUsage, "Two members of a communicator claim the same rank");
    }
  }

  const int size_;
  const int rank_;
  const int physical_device_;
  const std::atomic<bool>& aborted_;
  std::shared_ptr<Segment> segment_;
  bool joined_ = false;
};

// Every rank refuses, and one that shares its device names itself.
void refuse_shared_devices(const Segment& segment) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 0)
  if (integer_setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) != 0) return;
#endif
  for (int offset = 0; offset < segment.size; ++offset) {
    const int rank = (segment.rank + offset) % segment.size;
    const Member& one = segment.member(rank);
    for (int peer = 0; peer < segment.size; ++peer) {
      const Member& other = segment.member(peer);
      if (peer == rank || other.host != one.host) continue;
      if (other.physical_device != one.physical_device) continue;
      refuse(ncclInvalidUsage, "Duplicate GPU detected : rank ", rank, " and rank ", peer,
             " both on CUDA device ", one.physical_device);
    }
  }
}

}  // namespace

Token Token::random() {
  Token token{};
  check_system(getrandom(&token, sizeof token, 0) == sizeof token, "getrandom");
  return token;
}

Token Token::from(const ncclUniqueId& id) {
  if (std::memcmp(id.internal, kIdMagic, sizeof kIdMagic) != 0) {
    refuse(ncclInvalidArgument, "The ncclUniqueId did not come from ncclGetUniqueId");
  }
  Token token{};
  std::memcpy(&token, id.internal + sizeof kIdMagic, sizeof token);
  return token;
}

ncclUniqueId Token::unique_id() const {
  ncclUniqueId id{};
  std::memcpy(id.internal, kIdMagic, sizeof kIdMagic);
  std::memcpy(id.internal + sizeof kIdMagic, this, sizeof *this);
  return id;
}

Token Token::child(const std::string& label) const {
  return {family, std::hash<std::string>{}(text(lineage, " ", label))};
}

std::shared_ptr<Segment> bootstrap(const Token& token, int size, int rank, int physical_device,
                                   const std::atomic<bool>& aborted) {
  if (size > kMaxRanks) {
    refuse(ncclInternalError, own_fault(text("a communicator has at most ", kMaxRanks, " ranks")));
  }
  auto segment = Rendezvous(size, rank, physical_device, aborted).meet(Address(token));
  refuse_shared_devices(*segment);
  return segment;
}

void await_on_host(const Segment& segment, const std::atomic<bool>& aborted,
                   const Segment::Progress& progress) {
  if (!segment.await(aborted, progress, refuse_lost)) refuse_aborted();
}

}  // namespace emulator::nccl
