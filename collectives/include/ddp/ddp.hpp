#pragma once

// Collective communication between the workers of a job. The manual is docs/reference/library.md.
//
//   auto world = ddp::init();
//   std::vector<float> gradient(1024, world.rank());
//   world.all_reduce(std::span(gradient), ddp::Op::sum);

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ddp/buffer.hpp"
#include "ddp/errors.hpp"

struct CUstream_st;

namespace ddp {

/// The same type as cudaStream_t. Calls on host memory ignore it.
using Stream = CUstream_st*;

/// Integers wrap around, and their average is the sum divided by the group's size, rounded towards zero.
enum class Op : std::uint8_t { sum, product, min, max, average };

/// Everything to do with device memory is experimental: it has not run on a GPU yet.
enum class Memory : std::uint8_t { host, device };

/// `local` serves the host memory of a group of one.
enum class Backend : std::uint8_t { none, local, shared_memory, gloo, nccl };

std::string_view to_string(Op op);
std::string_view to_string(Backend backend);

namespace detail {
class Completion;
class GroupState;
}  // namespace detail

/// An operation in progress. Its buffers must stay alive and untouched until it has finished.
///
/// Dropping a Work lets the operation run on, and an error then surfaces in the group's next call. But if an
/// exception destroys an unfinished Work, the buffers are about to go too, so it stops the operation, which
/// breaks the group.
class Work {
 public:
  /// Already finished.
  Work() = default;
  Work(Work&&) noexcept = default;
  Work& operator=(Work&&) noexcept = default;
  ~Work();

  /// Whether wait() would return or throw at once.
  bool done() const;

  /// Blocks the calling thread until the operation has finished, and throws its error, if any.
  void wait();

 private:
  friend class detail::GroupState;
  std::shared_ptr<detail::GroupState> group_;
  std::vector<std::shared_ptr<detail::Completion>> parts_;
  int exceptions_at_start_ = 0;
};

/// A set of ranks that communicate. Copies are handles to the same group, which one thread may use at a time.
///
/// All ranks make the same collective calls in the same order. Where a buffer lives picks the back end.
/// A call returns when its result is in place. On host memory its _async form returns at once. On device memory it
/// returns once the operation is queued on `stream`, which waits for peers while NCCL connects or calls are compared.
///
/// A "piece" is one rank's share of a buffer that holds size() of them, in rank order. Input and output must
/// not overlap, except that the small buffer may be this rank's own piece of the large one.
class Group {
 public:
  using Where = std::source_location;

  int rank() const;
  int size() const;

  /// The CUDA ordinal that init() selected for this process, if it found a GPU.
  std::optional<int> device() const;

  /// The same on every rank.
  Backend backend(Memory memory) const;

  /// The cause and the remedy if backend(memory) is `none`; otherwise empty.
  std::string why_no_backend(Memory memory) const;

  /// How long this rank's later operations wait for a peer. A subgroup starts with its parent's value.
  void set_timeout(std::chrono::milliseconds timeout);

  /// Replaces `data` on every rank with the reduction over all ranks.
  void all_reduce(Buffer data, Op op, Stream stream = {}, Where where = Where::current());
  Work all_reduce_async(Buffer data, Op op, Stream stream = {}, Where where = Where::current());

  /// The same on `root` alone. The others' data is left as it is.
  void reduce(Buffer data, Op op, int root, Stream stream = {}, Where where = Where::current());
  Work reduce_async(Buffer data, Op op, int root, Stream stream = {}, Where where = Where::current());

  void broadcast(Buffer data, int root, Stream stream = {}, Where where = Where::current());
  Work broadcast_async(Buffer data, int root, Stream stream = {}, Where where = Where::current());

  /// Piece r of `output` becomes rank r's `input`.
  void all_gather(ConstBuffer input, Buffer output, Stream stream = {}, Where where = Where::current());
  Work all_gather_async(ConstBuffer input, Buffer output, Stream stream = {}, Where where = Where::current());

  /// The same on `root` alone. The others' `output` is ignored and may be {}.
  void gather(ConstBuffer input, Buffer output, int root, Stream stream = {}, Where where = Where::current());
  Work gather_async(ConstBuffer input, Buffer output, int root, Stream stream = {}, Where where = Where::current());

  /// Rank r's `output` becomes piece r of the root's `input`. The others' `input` is ignored and may be {}.
  void scatter(ConstBuffer input, Buffer output, int root, Stream stream = {}, Where where = Where::current());
  Work scatter_async(ConstBuffer input, Buffer output, int root, Stream stream = {}, Where where = Where::current());

  /// Rank r's `output` becomes the reduction of piece r of every rank's `input`.
  void reduce_scatter(ConstBuffer input, Buffer output, Op op, Stream stream = {}, Where where = Where::current());
  Work reduce_scatter_async(ConstBuffer input, Buffer output, Op op, Stream stream = {},
                            Where where = Where::current());

  /// Piece s of rank r's `output` becomes piece r of rank s's `input`.
  void all_to_all(ConstBuffer input, Buffer output, Stream stream = {}, Where where = Where::current());
  Work all_to_all_async(ConstBuffer input, Buffer output, Stream stream = {}, Where where = Where::current());

  /// Messages from one rank to another arrive in order, and must match in length and type. A send may
  /// wait for its recv.
  void send(ConstBuffer data, int to, Stream stream = {}, Where where = Where::current());
  Work send_async(ConstBuffer data, int to, Stream stream = {}, Where where = Where::current());
  void recv(Buffer data, int from, Stream stream = {}, Where where = Where::current());
  Work recv_async(Buffer data, int from, Stream stream = {}, Where where = Where::current());

  /// A send and a recv that proceed together, so that a swap or a ring cannot deadlock.
  void send_recv(ConstBuffer input, int to, Buffer output, int from, Stream stream = {},
                 Where where = Where::current());
  Work send_recv_async(ConstBuffer input, int to, Buffer output, int from, Stream stream = {},
                       Where where = Where::current());

  /// Returns once every rank has called it. It does not wait for streams.
  void barrier(Where where = Where::current());
  Work barrier_async(Where where = Where::current());

  /// Every rank's text or bytes, of any lengths, in rank order. gather_bytes gives non-roots an empty vector.
  std::vector<std::string> all_gather_bytes(std::string_view bytes, Where where = Where::current());
  std::vector<std::string> gather_bytes(std::string_view bytes, int root, Where where = Where::current());

  /// Ranks that give the same `color` form a new group, ordered by `key` and then by their rank here.
  Group split(int color, int key = 0, Where where = Where::current());

 private:
  friend class detail::GroupState;
  explicit Group(std::shared_ptr<detail::GroupState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::GroupState> state_;
};

/// A field left unset takes its environment variable, and then its default.
struct Options {
  /// For joining, and for each wait on a peer. DDP_TIMEOUT, in seconds; 10 minutes.
  std::optional<std::chrono::milliseconds> timeout;

  /// `shared_memory` or `gloo`. DDP_HOST_BACKEND; shared memory on one node and Gloo across nodes.
  std::optional<Backend> host_backend;

  /// Compares the ranks' calls on Gloo and NCCL too, at the price of a round trip each. DDP_CHECK_CALLS=1; off.
  std::optional<bool> check_calls;
};

/// Where the ranks meet when no launcher says so.
struct Rendezvous {
  std::string host;
  std::uint16_t port = 0;
  int rank = 0;
  int size = 1;

  /// Whether rank 0 serves the store at that address. If not, a c10d store must be running there.
  bool rank_0_hosts = true;

  bool operator==(const Rendezvous&) const = default;
};

/// Selects this worker's GPU, if there is one, and joins the job that RANK, WORLD_SIZE, MASTER_ADDR and
/// MASTER_PORT describe. With none of them set, gives a group of one. Call it before any CUDA call.
/// Once either form has succeeded, this one returns that same group and ignores `options`.
Group init(const Options& options = {}, std::source_location where = std::source_location::current());

/// The same for an explicit address, rank and size. The same rendezvous gives the same group again.
Group init(const Rendezvous& rendezvous, const Options& options = {},
           std::source_location where = std::source_location::current());

/// Tells ddplaunch that this rank has reached `step`, with any metrics, for `ddplaunch status` and metrics.jsonl.
/// It never blocks and is not collective: any ranks may call it, from any thread, also before init().
/// Returns false if the report was dropped: without ddplaunch, when that lags, or at more than 4 KiB of JSON.
bool report(std::int64_t step, const std::map<std::string, double>& metrics = {});

struct NcclInfo {
  /// Such as "2.28.9".
  std::string version;
  std::string path;
};

/// The NCCL that this process has loaded. Empty in a build without NCCL. Needs no GPU.
std::optional<NcclInfo> nccl_info();

}  // namespace ddp
