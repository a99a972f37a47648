#pragma once

#include <array>
#include <string>
#include <string_view>

namespace ddp::transport {

/// What two ends prove that they share. It holds only a hash of the user's text, and never shows that.
class Secret {
 public:
  enum class Side { caller, host };

  /// Binds a proof to one connection: each end picks a nonce.
  struct Exchange {
    std::string subject;  ///< What the connection is for.
    std::string callers_nonce;
    std::string hosts_nonce;
  };

  static std::string subject_of_job(const std::string& id) { return "job " + id; }

  /// Throws std::runtime_error if libsodium cannot start.
  explicit Secret(std::string_view text);

  /// Nonces and proofs are hex digits.
  std::string make_nonce() const;
  std::string prove(Side side, const Exchange& exchange) const;
  bool accepts(std::string_view proof, Side side, const Exchange& exchange) const;

 private:
  std::array<unsigned char, 32> key_{};
};

}  // namespace ddp::transport
