// The one file that compiles Boost.Beast, which only reads and writes the messages.

#include "launcher/status/servers.hpp"

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

#include "base/net/socket.hpp"

namespace ddp::launcher {
namespace {

namespace http = boost::beast::http;

std::string response_text(http::verb method, http::status status, std::string body) {
  http::response<http::string_body> response(status, 11, std::move(body));
  response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
  if (status == http::status::method_not_allowed) response.set(http::field::allow, "GET, HEAD");
  response.keep_alive(false);
  response.prepare_payload();
  if (method == http::verb::head) response.body().clear();
  std::ostringstream text;
  text << response;
  return text.str();
}

bool serve(const StatusSource& source, std::string_view bytes, const RequestServer::Reply& reply) {
  http::request_parser<http::empty_body> parser;
  boost::beast::error_code error;
  parser.put(boost::asio::buffer(bytes), error);
  if (error == http::error::need_more) return false;
  const auto method = parser.get().method();
  const auto answer = [method, reply](http::status status, std::string body) {
    reply(response_text(method, status, std::move(body)));
  };
  const std::string target(parser.get().target());
  const auto path = target.substr(0, target.find('?'));

  if (error) {
    answer(http::status::bad_request, error.message() + '\n');
  } else if (method != http::verb::get && method != http::verb::head) {
    answer(http::status::method_not_allowed, "only GET and HEAD are served\n");
  } else if (path == "/metrics") {
    source.this_node([answer](const JobView& job) { answer(http::status::ok, prometheus_text(job)); });
  } else if (path == "/healthz" || path == "/" || path == "/readyz") {
    // A hang is only a guess, which must not get a container killed, so it shows in readiness alone.
    const auto job = source.outline();
    const bool hung = job.phase == "running" && !job.note.empty();
    const bool fine = path != "/readyz" || (job.phase == "running" && !hung);
    answer(fine ? http::status::ok : http::status::service_unavailable, (hung ? "stalled" : job.phase) + '\n');
  } else {
    answer(http::status::not_found, "there are /metrics, /healthz and /readyz\n");
  }
  return true;
}

}  // namespace

std::unique_ptr<RequestServer> serve_http(io::EventLoop& loop, const ListenPort& port, StatusSource source) {
  return std::make_unique<RequestServer>(
      loop, net::listen_at(port.address, port.port), [source = std::move(source)](int) {
        return RequestServer::Session{
            .serve = [&source](std::string_view bytes, const auto& reply) { return serve(source, bytes, reply); }};
      });
}

}  // namespace ddp::launcher
