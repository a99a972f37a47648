#include "launcher/monitor/attempt_monitor.hpp"

#include "base/overloaded.hpp"

namespace ddp::launcher {

AttemptMonitor::AttemptMonitor(const Context& context, const protocol::Assignment& assignment, GpuMonitor& gpus,
                               std::function<void(protocol::Message)> send, NodeSampler::FindStore store,
                               std::function<JobView()> outline)
    : attempt_{context, assignment, std::move(send), std::move(store), std::move(outline)}, gpus_(gpus) {
  gpus_.begin_attempt(assignment.first_rank, [this] { return attempt_.sampler.root_pids(); });
  if (context.checkpoints == nullptr) return;
  choice_.emplace(attempt_, *context.checkpoints);
  checkpoints_.emplace(attempt_, *context.checkpoints, saves_);
}

AttemptMonitor::~AttemptMonitor() {
  gpus_.end_attempt();
  hangs_.stop();
  steps_.cancel();
  attempt_.job_poll.cut_short();
  attempt_.sampler.cut_short();
}

void AttemptMonitor::choose_checkpoint(const CheckpointChoice::Done& done) {
  if (!choice_) return done(std::nullopt);
  choice_->choose([this, done](const std::optional<std::string>& path) {
    checkpoints_->start();
    done(path);
  });
}

void AttemptMonitor::on_worker_exited(int worker) {
  signals_.turn_off();
  channels_.reports().catch_up(worker);
  tracker(worker).clocked(attempt_.sampler.step_pages().read(worker, Clock::now()));
}

void AttemptMonitor::on_stopping() {
  hangs_.stop();
  steps_.stop();
  if (choice_) choice_->cancel();
}

void AttemptMonitor::on_workers_ended(const WriteWatch& writes, bool may_restart, io::Callback done) {
  channels_.reports().drain();
  steps_.stop();
  gpus_.end_attempt();
  saves_.workers_ended(writes, may_restart, [this, done = std::move(done)] {
    if (checkpoints_) checkpoints_->workers_ended();
    done();
  });
}

void AttemptMonitor::receive(const protocol::Post& post) {
  auto message = attempt_.peers.receive(post);
  if (!message) return;
  std::visit(Overloaded{
                 [&](PollRequest& request) {
                   attempt_.sampler.look(
                       request.depth, [this, number = request.number, asker = post.node](NodeView node) {
                         pace_.describe(node);
                         attempt_.peers.send(PeerChannel::To::one, PollReply{number, std::move(node)}, asker);
                       });
                 },
                 [&](PollReply& reply) { attempt_.job_poll.receive(std::move(reply)); },
                 [&](Reports& batch) { channels_.reports().merge(batch, post.node); },
                 [&](StepBatch& batch) { pace_.receive(batch); },
                 [&](ReportsTaken& taken) { channels_.reports().on_batches_taken(taken); },
                 [&](FailurePollBegun& begun) { failure_poll_.receive(begun); },
                 [&](FailureExplained& explained) { failure_poll_.receive(std::move(explained)); },
                 [&](CheckpointOffer& offer) {
                   if (choice_) return choice_->receive(offer);
                   attempt_.peers.send(
                       PeerChannel::To::first_node,
                       CheckpointHoldings{attempt_.assignment.node_rank, attempt_.context.spec.node.name, false});
                 },
                 [&](OneOf<CheckpointHoldings, CheckpointChosen> auto& about_the_choice) {
                   if (choice_) choice_->receive(about_the_choice);
                 },
                 [&](OneOf<SavePoll, NodeSaves, CheckpointSaved> auto& about_checkpoints) {
                   if (checkpoints_) checkpoints_->receive(about_checkpoints);
                 },
                 [&](OneOf<FilesCutOff, BeganAgain> auto& about_saves) { saves_.receive(about_saves); },
                 [&](TimeIsUp&) { was_told_time_is_up_ = true; },
                 [&](StepsReached& reached) { signals_.receive(reached, post.node); },
                 [&](OneOf<SignalRound, SignalStep> auto& about_a_signal) { signals_.receive(about_a_signal); },
                 [&](OneOf<Alert, HangReport, HangCleared> auto& about_a_hang) { hangs_.receive(about_a_hang); },
             },
             *message);
}

void AttemptMonitor::look_here(JobPoll::Done done) {
  attempt_.sampler.look(Depth::gauges, [job = attempt_.outline(), done = std::move(done)](NodeView node) mutable {
    job.nodes = {std::move(node)};
    done(job);
  });
}

void AttemptMonitor::on_gpu_lost(std::size_t worker, const Finding& finding) {
  if (attempt_.context.spec.rules.max_nodes > 1) return attempt_.send(protocol::Withdraw{gpus_.lost()});
  attempt_.abort(
      attempt_.sampler.ranks().at(worker),
      {.status = {.code = 1}, .charge = "lost its GPU", .final_because = gpus_.lost(), .findings = {finding}});
}

}  // namespace ddp::launcher
