#include <algorithm>

#include "base/text.hpp"
#include "ddp/data_parallel.hpp"
#include "gpu/runtime/array.hpp"

namespace ddp {
namespace {

std::byte* begin_of(const Buffer& buffer) { return static_cast<std::byte*>(buffer.data()); }
bool on_device(const Buffer& buffer) { return cuda::device_of(buffer.data()).has_value(); }

}  // namespace

/// Consecutive gradients of one type, in one kind of memory, that are averaged by one all-reduce or one batch.
struct Bucket {
  std::vector<Buffer> gradients;
  std::size_t bytes = 0;
  bool is_on_device = false;
  std::optional<cuda::Array<std::byte>> staging;
  std::size_t ready = 0;
  /// After the staging memory, so that it is stopped before that is freed.
  Work work;

  bool accepts(const Buffer& gradient, std::size_t limit) const {
    return gradient.type() == gradients[0].type() && on_device(gradient) == is_on_device &&
           bytes + gradient.size_bytes() <= limit;
  }

  bool is_contiguous() const {
    const auto apart = [](const Buffer& a, const Buffer& b) { return begin_of(a) + a.size_bytes() != begin_of(b); };
    return std::adjacent_find(gradients.begin(), gradients.end(), apart) == gradients.end();
  }

  Buffer whole() {
    const DataType type = gradients[0].type();
    return {staging ? staging->data() : gradients[0].data(), bytes / size_of(type), type};
  }
};

void broadcast_parameters(Group& group, const std::vector<Buffer>& parameters, Stream stream, Group::Where where) {
  for (const auto& parameter : parameters) group.broadcast(parameter, 0, stream, where);
}

Shard shard(std::size_t count, int rank, int size) {
  if (rank < 0 || rank >= size)
    throw UsageError(fmt::format("shard: there is no rank {} in a group of {}", rank, size));
  const auto before = static_cast<std::size_t>(rank);
  const std::size_t each = count / static_cast<std::size_t>(size);
  const std::size_t longer = count % static_cast<std::size_t>(size);
  return {before * each + std::min(before, longer), each + (before < longer ? 1 : 0)};
}

class GradientBuckets::Impl {
 public:
  enum class Result { whole, sharded };

  Impl(Group group, const std::vector<Buffer>& gradients, std::size_t bucket_bytes, Result result)
      : group_(std::move(group)), result_(result), bucket_of_(gradients.size()), is_ready_(gradients.size()) {
    for (std::size_t index = gradients.size(); index-- > 0;) {
      const Buffer& gradient = gradients[index];
      if (gradient.count() == 0) continue;
      if (buckets_.empty() || !buckets_.back().accepts(gradient, bucket_bytes)) {
        buckets_.emplace_back().is_on_device = on_device(gradient);
      }
      auto& bucket = buckets_.back();
      bucket.gradients.insert(bucket.gradients.begin(), gradient);
      bucket.bytes += gradient.size_bytes();
      bucket_of_[index] = buckets_.size() - 1;
    }
    for (auto& bucket : buckets_) {
      const auto place = bucket.is_on_device ? cuda::Place::device : cuda::Place::host;
      if (result == Result::whole && !bucket.is_contiguous()) bucket.staging.emplace(place, bucket.bytes);
      if (bucket.is_on_device && !side_) side_.emplace();
    }
  }

  Impl(Impl&&) = delete;

  /// An abandoned step still has operations on our staging memory. Under an exception, Work stops them itself.
  ~Impl() {
    if (std::uncaught_exceptions() > 0) return;
    try {
      for (auto& bucket : buckets_) bucket.work.wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the group's next call throws it again
    }
  }

  void ready(std::size_t index, Stream stream, Group::Where where) {
    if (index >= is_ready_.size()) {
      throw UsageError(
          fmt::format("GradientBuckets::ready: there is no gradient {} among {}", index, is_ready_.size()));
    }
    if (is_ready_[index]) {
      throw UsageError(
          fmt::format("GradientBuckets::ready: gradient {} is ready twice; call finish() each step", index));
    }
    const bool is_on_host = bucket_of_[index] && !buckets_[*bucket_of_[index]].is_on_device;
    if (is_on_host && stream != nullptr && cuda::selected_device() && cuda::is_capturing(stream)) {
      throw UsageError(fmt::format(
          "GradientBuckets::ready: gradient {} is in host memory, so a CUDA graph cannot average it", index));
    }
    is_ready_[index] = true;
    if (!bucket_of_[index]) return;
    auto& bucket = buckets_[*bucket_of_[index]];
    ++bucket.ready;
    if (bucket.is_on_device) {
      side_->computed.record(stream);
      side_->computed.hold(side_->stream.get());
    }
    while (started_ < buckets_.size() && buckets_[started_].ready == buckets_[started_].gradients.size()) {
      ++started_;
      start(buckets_[started_ - 1], where);
    }
  }

  void finish() {
    end_step(true);
    if (side_) cuda::synchronize(side_->stream.get());  // Only local copies are left on it.
  }

  void finish_on(Stream stream) {
    end_step(false);
    if (!side_) return;
    side_->averaged.record(side_->stream.get());
    side_->averaged.hold(stream);
  }

 private:
  enum class Direction { pack, unpack };

  /// The averaging has a stream of its own, so that the backward pass does not queue behind it.
  struct SideStream {
    cuda::Stream stream;
    cuda::Event computed;
    cuda::Event averaged;
  };

  void end_step(bool waits_for_device) {
    std::vector<int> missing;
    for (std::size_t index = 0; index < is_ready_.size(); ++index) {
      if (!is_ready_[index]) missing.push_back(static_cast<int>(index));
    }
    if (!missing.empty()) {
      throw UsageError(
          fmt::format("GradientBuckets::finish: ready() was not called for gradient {}; for one that this step did not "
                      "use, zero it and call ready() all the same",
                      format_ranges(missing)));
    }
    for (auto& bucket : buckets_) {
      Work work = std::exchange(bucket.work, {});
      if (waits_for_device || !bucket.is_on_device) work.wait();
      copy(bucket, Direction::unpack);
      bucket.ready = 0;
    }
    is_ready_.assign(is_ready_.size(), false);
    started_ = 0;
  }

  void start(Bucket& bucket, Group::Where where) {
    copy(bucket, Direction::pack);
    const Stream stream = bucket.is_on_device ? side_->stream.get() : nullptr;
    if (result_ == Result::whole) {
      bucket.work = group_.all_reduce_async(bucket.whole(), Op::average, stream, where);
      return;
    }
    bucket.work = group_.batch_async([&] {
      for (const auto& gradient : bucket.gradients) start_sharded(gradient, stream, where);
    });
  }

  void start_sharded(const Buffer& gradient, Stream stream, Group::Where where) {
    if (gradient.count() % static_cast<std::size_t>(group_.size()) != 0) {
      group_.all_reduce_async(gradient, Op::average, stream, where);
      return;
    }
    const Shard own = shard(gradient.count(), group_.rank(), group_.size());
    const Buffer output(begin_of(gradient) + own.offset * size_of(gradient.type()), own.count, gradient.type());
    group_.reduce_scatter_async(gradient, output, Op::average, stream, where);
  }

  void copy(Bucket& bucket, Direction direction) {
    if (!bucket.staging) return;
    std::byte* staged = bucket.staging->data();
    for (const auto& gradient : bucket.gradients) {
      const auto [to, from] =
          direction == Direction::pack ? std::pair(staged, begin_of(gradient)) : std::pair(begin_of(gradient), staged);
      if (bucket.is_on_device) {
        cuda::copy_async(to, from, gradient.size_bytes(), side_->stream.get());
      } else {
        std::copy_n(from, gradient.size_bytes(), to);
      }
      staged += gradient.size_bytes();
    }
  }

  Group group_;
  Result result_;
  std::optional<SideStream> side_;
  std::vector<Bucket> buckets_;
  /// Empty gradients are in none.
  std::vector<std::optional<std::size_t>> bucket_of_;
  std::vector<bool> is_ready_;
  std::size_t started_ = 0;
};

GradientBuckets::GradientBuckets(Group group, const std::vector<Buffer>& gradients, std::size_t bucket_bytes)
    : impl_(std::make_unique<Impl>(std::move(group), gradients, bucket_bytes, Impl::Result::whole)) {}

GradientBuckets GradientBuckets::sharded(Group group, const std::vector<Buffer>& gradients, std::size_t bucket_bytes) {
  return GradientBuckets(std::make_unique<Impl>(std::move(group), gradients, bucket_bytes, Impl::Result::sharded));
}

GradientBuckets::GradientBuckets(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
GradientBuckets::GradientBuckets(GradientBuckets&&) noexcept = default;
GradientBuckets& GradientBuckets::operator=(GradientBuckets&&) noexcept = default;
GradientBuckets::~GradientBuckets() = default;

void GradientBuckets::ready(std::size_t index, Stream stream, Group::Where where) {
  impl_->ready(index, stream, where);
}

void GradientBuckets::finish() { impl_->finish(); }
void GradientBuckets::finish_on(Stream stream) { impl_->finish_on(stream); }

}  // namespace ddp
