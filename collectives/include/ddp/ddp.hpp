#pragma once

// Collective communication between the workers of a job. The manual is docs/reference/library.md.
//
//   auto world = ddp::init();
//   std::vector<float> gradient(1024, world.rank());
//   world.all_reduce(std::span(gradient), ddp::Op::sum);

#include <chrono>
#include <cstdint>
#include <functional>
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

/// `local` serves the host memory of a group of one. `gloo` serves that of several nodes: it keeps the name that it had
/// when it ran on the Gloo library, and now uses shared memory within each node and TCP between them.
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
/// While `stream` is captured into a CUDA graph, both forms only add an operation on device memory to the graph.
///
/// A "piece" is one rank's share of a buffer that holds size() of them, in rank order. Input and output must
/// not overlap, except that the small buffer may be this rank's own piece of the large one.
class Group {
 public:
  using Where = std::source_location;
  using Counts = std::vector<std::size_t>;

  int rank() const;
  int size() const;

  /// This rank's place among the group's ranks on its node, and their number.
  int local_rank() const;
  int local_size() const;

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

  /// The same into `output`. `input` is left as it is, unless it is the same buffer.
  void all_reduce_into(ConstBuffer input, Buffer output, Op op, Stream stream = {}, Where where = Where::current());
  Work all_reduce_into_async(ConstBuffer input, Buffer output, Op op, Stream stream = {},
                             Where where = Where::current());

  /// The reduction of one number from each rank.
  template <class T>
  [[nodiscard]] T all_reduce_value(T value, Op op, Where where = Where::current()) {
    all_reduce(std::span(&value, 1), op, {}, where);
    return value;
  }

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

  // In the next three, pieces lie one after the other, and `counts` has the elements of each rank's piece. An empty
  // buffer still needs the right type. If a rank has only empty ones, their pointers say which memory is meant. If
  // those are null, it is device memory if there is a stream.

  void all_gather_varying(ConstBuffer input, Buffer output, const Counts& counts, Stream stream = {},
                          Where where = Where::current());
  Work all_gather_varying_async(ConstBuffer input, Buffer output, const Counts& counts, Stream stream = {},
                                Where where = Where::current());

  /// The others' `output` and `counts` are ignored and may be {}.
  void gather_varying(ConstBuffer input, Buffer output, const Counts& counts, int root, Stream stream = {},
                      Where where = Where::current());
  Work gather_varying_async(ConstBuffer input, Buffer output, const Counts& counts, int root, Stream stream = {},
                            Where where = Where::current());

  /// input_counts[s] on rank r must equal output_counts[r] on rank s.
  void all_to_all_varying(ConstBuffer input, const Counts& input_counts, Buffer output, const Counts& output_counts,
                          Stream stream = {}, Where where = Where::current());
  Work all_to_all_varying_async(ConstBuffer input, const Counts& input_counts, Buffer output,
                                const Counts& output_counts, Stream stream = {}, Where where = Where::current());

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

  /// Starts the _async calls that `calls` makes on this group all at once, when it returns. Those on device memory must
  /// share a stream, and become one NCCL group. If `calls` throws, none is started.
  void batch(const std::function<void()>& calls);
  Work batch_async(const std::function<void()>& calls);

  /// Finishes when `stream` has run what is on it now, with the deadline and the errors of an operation. It is for
  /// operations that were captured into a CUDA graph, which have neither. Not collective.
  Work watch(Stream stream, Where where = Where::current());

  /// Returns once every rank has called it. It does not wait for streams.
  void barrier(Where where = Where::current());
  Work barrier_async(Where where = Where::current());

  /// Every rank's text or bytes, of any lengths, in rank order. gather_bytes gives non-roots an empty vector.
  std::vector<std::string> all_gather_bytes(std::string_view bytes, Where where = Where::current());
  std::vector<std::string> gather_bytes(std::string_view bytes, int root, Where where = Where::current());

  /// Ranks that give the same `color` form a new group, ordered by `key` and then by their rank here.
  Group split(int color, int key = 0, Where where = Where::current());

  /// The ranks of each node form a new group.
  Group split_by_node(Where where = Where::current());

 private:
  friend class detail::GroupState;
  explicit Group(std::shared_ptr<detail::GroupState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::GroupState> state_;
};

/// A field left unset takes its environment variable, and then its default.
struct Options {
  /// For joining, and for each wait on a peer. DDP_TIMEOUT, in seconds; 10 minutes.
  std::optional<std::chrono::milliseconds> timeout;

  /// `shared_memory` or `gloo`. DDP_HOST_BACKEND; the first on one node, and the second across nodes.
  std::optional<Backend> host_backend;

  /// Compares the ranks' calls on NCCL too, at the price of a round trip each. DDP_CHECK_CALLS=1; off.
  std::optional<bool> check_calls;

  /// With `none`, groups make no NCCL communicator, for a program that makes its own. DDP_DEVICE_BACKEND; `nccl`.
  std::optional<Backend> device_backend = std::nullopt;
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
/// MASTER_PORT describe, or else the other tasks of srun or mpirun. Started alone, it gives a group of one.
/// Call it before any CUDA call.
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
