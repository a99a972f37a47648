#include "apps/ddplaunch/commands/entry_points.hpp"

#include <csignal>
#include <system_error>

#include "apps/ddplaunch/flags/job_options.hpp"
#include "base/net/socket.hpp"
#include "base/net/tcp_table.hpp"
#include "launcher/events/reporter.hpp"
#include "launcher/process/own_process.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/spec/secret_source.hpp"
#include "rendezvous/transport/server.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;

UniqueFd listen_or_explain(const ListenPort& place) {
  try {
    return net::listen_at(place.address, place.port);
  } catch (const std::system_error& error) {
    const bool busy = error.code() == std::errc::address_in_use;
    throw LaunchError(1, "cannot serve on port {}: {}. Choose another address or port.", place.port,
                      busy ? "it is in use by " + net::port_holder(place.port) : error.code().message());
  }
}

}  // namespace

int run_serve(const CommandWords& words, const std::optional<std::string>& secret_variable) {
  const auto memory_limit = words.get("max-store-memory");
  const auto place =
      words.operand.empty() ? ListenPort{.port = kEndpointPort} : Setting{words.operand, "[ADDR:]PORT"}.listen_port(0);
  transport::Server::Settings settings{random_name(16), read_secret(words.get("secret-file"), secret_variable),
                                       words.is_on("store")};
  if (memory_limit) settings.store_memory_limit = Setting{*memory_limit, "--max-store-memory"}.mebibytes();

  prepare_process();
  const auto stop_signals = without_ignored({SIGTERM, SIGINT, SIGHUP, SIGQUIT});
  block_signals(stop_signals);
  raise_descriptor_limit();
  auto listening = listen_or_explain(place);
  const auto address = net::local_address(listening.get());

  io::EventLoop loop;
  Outputs outputs(loop, [](const std::string&) {});
  Reporter reporter(outputs, Verbosity::info);
  const auto log = [&](const Notice& notice) { reporter.report(notice); };
  const SignalWatcher signals(loop, stop_signals, [&](int) { loop.stop(); });
  {
    const transport::Server server(loop, std::move(listening), settings, log);
    log({.text = fmt::format("serving jobs {}{} on {}", settings.secret ? "that know the secret" : "for anybody",
                             words.is_on("store") ? ", and a c10d store for anybody," : "",
                             address.is_wildcard() ? fmt::format("port {}", address.port()) : address.text())});
    if (memory_limit && !words.is_on("store"))
      log({.text = "--max-store-memory has no effect without --store: each job's store is on one of its nodes"});
    loop.run();
  }
  outputs.flush(1s, [&] { loop.stop(); });
  loop.run();
  return 0;
}

}  // namespace ddp::cli
