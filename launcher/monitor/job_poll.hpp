#pragma once

#include "base/io/event_loop.hpp"
#include "launcher/monitor/peer_messages.hpp"

namespace ddp::launcher {

/// Asks every node of the attempt for its view, this one included, and puts the answers together.
class JobPoll {
 public:
  using Done = std::function<void(JobView)>;
  static constexpr Duration kLongest = 15s;  ///< Of a poll at Depth::full.

  /// `outline` gives the job's view without its nodes.
  JobPoll(io::EventLoop& loop, const PeerChannel& peers, std::function<JobView()> outline)
      : loop_(loop), peers_(peers), outline_(std::move(outline)) {}

  /// Calls back when all have answered, or with fewer after some seconds.
  void take(Depth depth, const Done& done);
  void receive(PollReply answer);

  /// Calls every caller back with what there is.
  void cut_short();

 private:
  struct Open {
    Open(io::EventLoop& loop, JobView outline, Done callback)
        : job(std::move(outline)), done(std::move(callback)), deadline(loop) {}
    JobView job;
    Done done;
    io::Timer deadline;
  };

  void finish(int number);

  io::EventLoop& loop_;
  const PeerChannel& peers_;
  std::function<JobView()> outline_;
  std::map<int, Open> open_;
  int next_number_ = 0;
};

}  // namespace ddp::launcher
