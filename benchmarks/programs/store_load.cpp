// A worker that plays many c10d clients against its launcher's store, and checks every reply.
//
//   store-load meet CLIENTS                prints the seconds until all have connected and passed a barrier
//   store-load requests CLIENTS REQUESTS   prints the seconds for that many each, and the CPU seconds that the process
//                                          whose pid is on stdin has used meanwhile

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cstdio>
#include <ctime>
#include <iostream>

#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "rendezvous/store/wire_format.hpp"

namespace {

using namespace ddp;
using store::encode;
using store::encode_string;
using store::Opcode;

constexpr timeval kPatience{.tv_sec = 60};

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

class Client {
 public:
  explicit Client(const net::Address& server) : socket_(net::begin_connect(server)) {
    net::disable_nagle(socket_.get());
    ::fcntl(socket_.get(), F_SETFL, 0);
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      ::setsockopt(socket_.get(), SOL_SOCKET, option, &kPatience, sizeof kPatience);
    send(encode(Opcode::validate) + encode(store::kMagic) + encode(Opcode::ping) + encode(store::kMagic));
  }

  void await_greeting() const { expect(encode(store::kMagic)); }

  void send(const std::string& bytes) const {
    require(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes), "cannot send");
  }

  std::string receive(std::size_t size) const {
    std::string bytes(size, '\0');
    require(::recv(socket_.get(), bytes.data(), size, MSG_WAITALL) == std::ssize(bytes), "no reply");
    return bytes;
  }

  void expect(const std::string& reply) const { require(receive(reply.size()) == reply, "a wrong reply"); }

 private:
  UniqueFd socket_;
};

std::string add_one(std::string_view key) { return encode(Opcode::add) + encode_string(key) + encode<std::int64_t>(1); }

std::vector<Client> connect(int count) {
  const char* port = std::getenv("MASTER_PORT");
  require(port != nullptr, "MASTER_PORT is not set");
  const auto server = net::Address::parse("127.0.0.1", parse_integer<std::uint16_t>(port).value_or(0));
  std::vector<Client> clients;
  while (std::ssize(clients) < count) clients.emplace_back(*server);
  for (const auto& client : clients) client.await_greeting();
  return clients;
}

/// The barrier of PyTorch's PrefixStore: all count themselves in, and wait for a key that the last one sets.
void meet(int count) {
  const auto start = Clock::now();
  const auto clients = connect(count);
  for (const auto& client : clients) client.send(add_one("/members"));
  for (const auto& client : clients) {
    const bool is_last = store::decode<std::int64_t>(client.receive(sizeof(std::int64_t))) == count;
    client.send((is_last ? encode(Opcode::set) + encode_string("/last") + encode_string("1") : "") +
                encode(Opcode::wait) + encode<std::uint64_t>(1) + encode_string("/last"));
  }
  for (const auto& client : clients) client.expect(encode(store::kWaitOver));
  std::printf("%g\n", to_seconds(Clock::now() - start));
}

double cpu_seconds(pid_t pid) {
  clockid_t clock{};
  timespec used{};
  require(::clock_getcpuclockid(pid, &clock) == 0 && ::clock_gettime(clock, &used) == 0, "no such server");
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

/// Each client has one request under way at any time, as PyTorch's has: it adds to a key, and reads it, by turns.
void make_requests(int count, int each) {
  pid_t server = 0;
  require(static_cast<bool>(std::cin >> server), "the server's pid is not on stdin");
  const auto clients = connect(count);
  const auto start = Clock::now();
  const double cpu_at_start = cpu_seconds(server);
  for (int turn = 0; turn <= each; ++turn) {
    const std::int64_t total = (turn + 1) / 2;
    const auto last_reply = turn % 2 == 1 ? encode(total) : encode_string(std::to_string(total));
    for (int index = 0; const auto& client : clients) {
      const auto key = fmt::format("/default_pg/0//cpu//0/{}", index++);
      if (turn > 0) client.expect(last_reply);
      if (turn < each) client.send(turn % 2 == 0 ? add_one(key) : encode(Opcode::get) + encode_string(key));
    }
  }
  std::printf("%g %g\n", to_seconds(Clock::now() - start), cpu_seconds(server) - cpu_at_start);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.at(0) == "meet") {
      meet(std::stoi(words.at(1)));
    } else {
      make_requests(std::stoi(words.at(1)), std::stoi(words.at(2)));
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "store-load: %s\n", error.what());
    return 1;
  }
}
