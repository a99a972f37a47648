// Passes the segment's descriptor over a Unix socket with an abstract name, which leaves no file behind either.

#include <poll.h>

#include <system_error>

#include "base/net/abstract_name.hpp"
#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/shm/segment.hpp"
#include "collectives/shm/shm.hpp"

namespace ddp::detail::shm {
namespace {

constexpr const char* kTopic = "shared_memory";

UniqueFd checked(UniqueFd socket) {
  if (!socket) throw_errno("the socket that hands out shared memory");
  return socket;
}

void await_input(int socket, const WaitDeadline& wait_deadline, Bootstrap& bootstrap, const std::vector<int>& awaited) {
  while (!net::wait_until_ready(socket, POLLIN, Clock::now() + kTick)) bootstrap.check(wait_deadline, awaited);
}

void hand_out(const Segment& segment, GroupContext& context, Block block, Bootstrap& bootstrap) {
  const auto name = "ddp-" + random_name(32);
  const auto listener = checked(net::AbstractName(name).bind(SOCK_SEQPACKET));
  ::listen(listener.get(), SOMAXCONN);
  bootstrap.broadcast(kTopic, name, block.first);

  std::vector<int> missing;
  for (int rank = block.first + 1; rank < block.end(); ++rank) missing.push_back(rank);
  for (const WaitDeadline wait_deadline(context, bootstrap.request()); !missing.empty();) {
    await_input(listener.get(), wait_deadline, bootstrap, missing);
    const UniqueFd client(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!client) throw_errno("accept");
    if (!net::is_same_user(client.get())) continue;
    await_input(client.get(), wait_deadline, bootstrap, missing);
    const int descriptor = segment.descriptor();
    if (int rank = 0; ::recv(client.get(), &rank, sizeof(rank), 0) == sizeof(rank) && std::erase(missing, rank) > 0) {
      net::send_with_descriptors(client.get(), "!", {&descriptor, 1});
    }
  }
}

UniqueFd fetch(GroupContext& context, int leader, Bootstrap& bootstrap) {
  const auto name = bootstrap.broadcast(kTopic, {}, leader);
  const WaitDeadline wait_deadline(context, bootstrap.request());
  UniqueFd socket;
  while (!socket) {
    try {
      socket = checked(net::AbstractName(name).connect(SOCK_SEQPACKET));
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::connection_refused) throw Failure::lost(context.rank_table, leader, "it has gone");
      if (error.code() != std::errc::resource_unavailable_try_again) throw;
      bootstrap.check(wait_deadline, {leader});
      ::poll(nullptr, 0, 1);  // The backlog is full, and no event says when it no longer is.
    }
  }
  ::send(socket.get(), &context.rank_table.rank, sizeof(int), MSG_NOSIGNAL);
  await_input(socket.get(), wait_deadline, bootstrap, {leader});
  std::array<char, 1> byte{};
  std::vector<UniqueFd> descriptors;
  net::receive_with_descriptors(socket.get(), byte, descriptors);
  if (descriptors.size() != 1)
    throw Failure::lost(context.rank_table, leader, "it did not hand over the shared memory");
  return std::move(descriptors[0]);
}

}  // namespace

std::shared_ptr<Segment> share_segment(GroupContext& context, Block block, Bootstrap& bootstrap) {
  if (context.rank_table.rank != block.first)
    return std::make_shared<Segment>(block.size, fetch(context, block.first, bootstrap));
  auto segment = std::make_shared<Segment>(block.size);
  if (block.size > 1) hand_out(*segment, context, block, bootstrap);
  return segment;
}

}  // namespace ddp::detail::shm
