#pragma once

// The little state that outlives a coordinator. Every node keeps a copy, so any majority of them can go on.

#include "rendezvous/protocol/job.hpp"

namespace ddp::protocol {

/// Each member has two votes and one has three, so that exactly one of two equal halves is a majority.
inline constexpr int kVotes = 2;
inline constexpr int kCastingVotes = 3;

/// Where a launcher answers calls.
struct Contact {
  std::string identity;
  std::string name;
  std::string address;
  std::uint16_t port = 0;  ///< 0 if it cannot be called.
  int votes = 0;
  bool gone =
      false;  ///< Its process and its workers have ended, and did so before any later configuration was enacted.
};

/// The order in which nodes offer to coordinate. It is the same whichever configurations they know.
bool goes_before(const Contact& left, const Contact& right);

/// A coordinator's decision: who the members are and how far the job has come, or how it ended.
///
/// It passes three stages, each only after every node with a vote in it or in those before has confirmed the last.
/// So its number is unique by the time it is proposed, and a successor hears of any that may have been enacted.
struct Configuration {
  enum class Stage { drafted, proposed, enacted };

  std::string incarnation;  ///< Tells this run of the job from others with its id.
  int number = 0;
  std::string author;
  Stage stage = Stage::drafted;

  int total_votes = 0;
  int own_votes = 0;              ///< Those of the node that holds this copy.
  std::vector<Contact> contacts;  ///< The coordinator's node, and a few members that may succeed it.
  bool elective = false;          ///< Otherwise only whoever listens at the endpoint may coordinate.

  JobRules rules;
  int next_attempt = 0;
  int restarts = 0;
  std::optional<Verdict> verdict;

  bool is(const Configuration& other) const {
    return number == other.number && author == other.author && incarnation == other.incarnation;
  }
};

/// The configurations that one node or coordinator has heard of: the last enacted, and those that may have followed it.
class ConfigurationLog {
 public:
  /// Returns whether this tells of a configuration or stage that was not known. An enacted one of another incarnation
  /// replaces all.
  bool learn(const Configuration& configuration);

  /// Marks a contact as gone in the configurations in which this node votes.
  void note_gone(const std::string& identity);

  /// Oldest first.
  const std::vector<Configuration>& all() const { return all_; }
  const Configuration* find(const Configuration& like) const;
  const Configuration* enacted() const;
  /// The enacted one, or else the job's first proposal, which has none before it that a majority could be asked of.
  const Configuration* base() const;
  /// The last that was at least proposed. Without one, the job has no past that binds anybody.
  const Configuration* latest() const;
  /// How the job ended, if that is known. Success is a fact and not a choice, so even a draft of it counts.
  const Verdict* verdict() const;

 private:
  std::vector<Configuration> all_;
};

}  // namespace ddp::protocol
