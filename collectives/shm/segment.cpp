#include "collectives/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <system_error>

#include "base/text.hpp"

namespace ddp::detail::shm {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kBudget = std::size_t{16} << 20;
// A rank's two slots should stay in its second-level cache.
constexpr std::size_t kLargestSlot = std::size_t{128} << 10;
constexpr std::size_t kLargestRing = std::size_t{256} << 10;

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "a lock inside an atomic would not be shared");

std::size_t whole_pages(std::size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

void require(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

struct flock lock_of(std::size_t rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(rank), .l_len = 1};
}

}  // namespace

Layout::Layout(std::size_t ranks)
    // A slot must have room for one cache line per rank.
    : slot_bytes(std::max(std::min(std::bit_floor(kBudget / (2 * ranks)), kLargestSlot), whole_pages(64 * ranks))),
      ring_bytes(std::clamp(std::bit_floor(kBudget / (ranks * ranks)), kPage, kLargestRing)),
      slots_offset(whole_pages(sizeof(Segment::Header) + ranks * sizeof(RankArea))),
      counts_offset(slots_offset + 2 * ranks * slot_bytes),
      rings_offset(counts_offset + whole_pages(ranks * ranks * sizeof(ChannelState))),
      total_bytes(rings_offset + ranks * ranks * ring_bytes) {}

Segment::Segment(int ranks, UniqueFd file)
    : ranks_(static_cast<std::size_t>(ranks)), layout_(ranks_), file_(std::move(file)) {
  if (!file_) {
    file_.reset(::memfd_create("ddp", MFD_CLOEXEC));
    require(static_cast<bool>(file_), "memfd_create");
    require(::ftruncate(file_.get(), static_cast<off_t>(layout_.total_bytes)) == 0, "ftruncate");
  }
  void* mapped = ::mmap(nullptr, layout_.total_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  require(mapped != MAP_FAILED, "mmap");
  base_ = static_cast<std::byte*>(mapped);
}

Segment::~Segment() { ::munmap(base_, layout_.total_bytes); }

Channel Segment::channel(std::size_t from, std::size_t to) const {
  const std::size_t index = from * ranks_ + to;
  return {reinterpret_cast<ChannelState*>(base_ + layout_.counts_offset)[index],
          {base_ + layout_.rings_offset + index * layout_.ring_bytes, layout_.ring_bytes}};
}

// A record lock is the sign of life. Unlike a pid it cannot be reused and means the same in every pid namespace,
// and unlike a socket it is not kept alive by a forked child.
void Segment::attach(std::size_t rank) {
  auto lock = lock_of(rank);
  require(::fcntl(file_.get(), F_SETLK, &lock) == 0, "fcntl(F_SETLK)");
  area(rank).presence = Presence::attached;
}

std::optional<pid_t> Segment::lock_holder(std::size_t rank) const {
  auto lock = lock_of(rank);
  // The first form also sees the locks of this process. Some sandboxed kernels have only the second.
  require(::fcntl(file_.get(), F_OFD_GETLK, &lock) == 0 || ::fcntl(file_.get(), F_GETLK, &lock) == 0, "fcntl(F_GETLK)");
  return lock.l_type == F_UNLCK ? std::nullopt : std::optional(lock.l_pid);
}

bool Segment::is_gone(std::size_t rank) const {
  const Presence presence = area(rank).presence;
  return presence == Presence::left || (presence == Presence::attached && !lock_holder(rank));
}

bool Segment::is_stopped(std::size_t rank) const {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", lock_holder(rank).value_or(0))), status);
  const auto name_end = status.rfind(") ");
  return name_end != std::string::npos && (status[name_end + 2] == 'T' || status[name_end + 2] == 't');
}

void Segment::publish(const Failure& failure) {
  auto& shared = header();
  if (shared.failure_claimed.exchange(true)) return;
  auto fitting = failure;
  fitting.cause.resize(std::min(fitting.cause.size(), shared.failure.size() / 4));
  fitting.ranks.resize(std::min(fitting.ranks.size(), shared.failure.size() / 2 / sizeof(int)));
  Writer writer;
  fitting.write(writer);
  const auto size = writer.bytes().copy(shared.failure.data(), shared.failure.size());
  shared.failure_size.store(static_cast<std::uint32_t>(size), std::memory_order_release);
}

std::optional<Failure> Segment::failure() const {
  Reader reader({header().failure.data(), header().failure_size.load()});
  return reader.at_end() ? std::nullopt : std::optional(Failure::read(reader));
}

}  // namespace ddp::detail::shm
