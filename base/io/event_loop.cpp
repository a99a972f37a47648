#include "base/io/event_loop.hpp"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <mutex>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/io/poller.hpp"

namespace ddp::io {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;

struct EventLoop::Impl {
  /// What other threads hold on to, since they may outlive the loop.
  struct PostTarget {
    std::mutex mutex;
    asio::io_context* context = nullptr;
  };

  Impl() { await_descriptors(); }
  Impl(Impl&&) = delete;
  ~Impl() { poller_watch.release(); }

  void await_descriptors() {
    poller_watch.async_wait(asio::posix::descriptor_base::wait_read, [this](const boost::system::error_code&) {
      // Afterwards, even if a callback throws. Asio looks anew at each wait, and so finds what is still ready.
      const auto again = [](Impl* self) { self->await_descriptors(); };
      const std::unique_ptr<Impl, decltype(again)> afterwards(this, again);
      poller.dispatch([this] { return !context.stopped(); });
    });
  }

  Poller poller;  // First, since the callbacks that die with the context may own a Watched.
  asio::io_context context{1};
  asio::posix::basic_stream_descriptor<Executor> poller_watch{context.get_executor(), poller.fd()};
  std::shared_ptr<PostTarget> post_target = std::make_shared<PostTarget>();
};

EventLoop::EventLoop() : impl_(std::make_unique<Impl>()) { impl_->post_target->context = &impl_->context; }

EventLoop::~EventLoop() {
  const std::lock_guard lock(impl_->post_target->mutex);
  impl_->post_target->context = nullptr;
}

void EventLoop::run() {
  impl_->context.run();
  impl_->context.restart();
}

void EventLoop::stop() { impl_->context.stop(); }

std::function<void(Callback)> EventLoop::poster() {
  return [post_target = impl_->post_target](Callback callback) {
    const std::lock_guard lock(post_target->mutex);
    if (post_target->context != nullptr) asio::post(*post_target->context, std::move(callback));
  };
}

struct Timer::Impl {
  explicit Impl(const Executor& executor) : timer(executor) {}

  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer;
  TimePoint due = kNever;
  Callback callback;
};

Timer::Timer(EventLoop& loop) : impl_(std::make_shared<Impl>(loop.impl_->context.get_executor())) {}
Timer::~Timer() = default;

void Timer::at(TimePoint when, Callback callback) {
  impl_->callback = std::move(callback);
  if (impl_->due == when) return;
  impl_->due = when;
  impl_->timer.expires_at(when);
  if (when == kNever) return;
  impl_->timer.async_wait([weak = std::weak_ptr(impl_), when](const boost::system::error_code& cancelled) {
    Callback due;
    // A wait that had already expired when it was replaced still arrives here without an error.
    if (const auto self = weak.lock(); self && !cancelled && self->due == when) {
      self->due = kNever;
      due = std::move(self->callback);
    }
    if (due) due();
  });
}

struct Watched::Impl final : Poller::Watcher, std::enable_shared_from_this<Impl> {
  Impl(Poller& loops_poller, UniqueFd descriptor) : poller(loops_poller), fd(std::move(descriptor)) {
    const int on = 1;
    ::ioctl(fd.get(), FIONBIO, &on);
  }

  void on_ready(std::uint32_t events) override {
    const auto self = shared_from_this();
    // Most callbacks ask for the next event, and then the interest stands as it is.
    if ((events & ~EPOLLOUT) != 0) call_once(on_readable);
    if ((events & ~EPOLLIN) != 0) call_once(on_writable);
    update_interest();
  }

  void update_interest() {
    if (fd) poller.set_interest(fd.get(), (on_readable ? +EPOLLIN : 0U) | (on_writable ? +EPOLLOUT : 0U), *this);
  }

  Poller& poller;
  UniqueFd fd;
  Callback on_readable;
  Callback on_writable;
};

Watched::Watched(EventLoop& loop, UniqueFd fd) : impl_(std::make_shared<Impl>(loop.impl_->poller, std::move(fd))) {}

Watched::~Watched() { release(); }

int Watched::fd() const { return impl_->fd.get(); }

void Watched::when_readable(Callback callback) {
  impl_->on_readable = std::move(callback);
  impl_->update_interest();
}

void Watched::when_writable(Callback callback) {
  impl_->on_writable = std::move(callback);
  impl_->update_interest();
}

UniqueFd Watched::release() {
  impl_->on_readable = {};
  impl_->on_writable = {};
  if (impl_->fd) impl_->poller.withdraw(impl_->fd.get());
  return std::move(impl_->fd);
}

}  // namespace ddp::io
