// The one file that uses libsodium. A proof is crypto_auth (HMAC-SHA-512-256) of the side, subject and nonces.

#include "rendezvous/transport/secret.hpp"

#include <sodium.h>

#include <stdexcept>

#include "base/text.hpp"

namespace ddp::transport {
namespace {

using Bytes = std::array<unsigned char, 32>;
static_assert(sizeof(Bytes) == crypto_auth_KEYBYTES);
static_assert(sizeof(Bytes) == crypto_auth_BYTES);

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

std::string to_hex(const Bytes& bytes) {
  std::array<char, 2 * sizeof(Bytes) + 1> digits{};
  return ::sodium_bin2hex(digits.data(), digits.size(), bytes.data(), bytes.size());
}

}  // namespace

Secret::Secret(std::string_view text) {
  if (::sodium_init() < 0) throw std::runtime_error("libsodium cannot start, so no secret can be used");
  ::crypto_generichash(key_.data(), key_.size(), bytes_of(text), text.size(), nullptr, 0);
}

std::string Secret::make_nonce() const {
  Bytes nonce;
  ::randombytes_buf(nonce.data(), nonce.size());
  return to_hex(nonce);
}

std::string Secret::prove(Side side, const Exchange& exchange) const {
  std::string message = side == Side::caller ? "ddplaunch caller" : "ddplaunch host";
  // With their lengths, so that no two exchanges give the same text.
  for (const auto& part : {exchange.subject, exchange.callers_nonce, exchange.hosts_nonce}) {
    message += fmt::format(" {}:{}", part.size(), part);
  }
  Bytes tag;
  ::crypto_auth(tag.data(), bytes_of(message), message.size(), key_.data());
  return to_hex(tag);
}

bool Secret::accepts(std::string_view proof, Side side, const Exchange& exchange) const {
  const auto expected = prove(side, exchange);
  return proof.size() == expected.size() && ::sodium_memcmp(bytes_of(proof), expected.data(), proof.size()) == 0;
}

}  // namespace ddp::transport
