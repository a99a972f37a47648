#include <numeric>

#include "collectives/c/binding.hpp"
#include "collectives/group/state.hpp"

struct ddp_work {
  ddp::Work work;
};

ddp_work* ddp_no_work = nullptr;

using ddp::Group;
using namespace ddp::detail;

namespace {

using Counts = Group::Counts;

void hand_over(ddp_work** work, const auto& start) {
  if (work == DDP_WAIT) return start().wait();
  if (work == DDP_NO_WAIT) return static_cast<void>(start());
  *work = nullptr;
  *work = new ddp_work{start()};
}

/// The blocking form needs no other thread.
template <class... Arguments>
void call(ddp_group* group, ddp_work** work, auto blocking, auto asynchronous, const Arguments&... arguments) {
  Group& target = group_of(group);
  if (work == DDP_WAIT) return (target.*blocking)(arguments..., Group::Where());
  hand_over(work, [&] { return (target.*asynchronous)(arguments..., Group::Where()); });
}

ddp::Op op_of(ddp_op op) { return enum_of<ddp::Op>(op); }
std::size_t ranks(ddp_group* group) { return static_cast<std::size_t>(group_of(group).size()); }
std::size_t own_index(ddp_group* group) { return static_cast<std::size_t>(group_of(group).rank()); }
std::size_t total(const Counts& counts) { return std::reduce(counts.begin(), counts.end()); }

Counts counts_of(ddp_group* group, const std::size_t* counts) {
  const std::size_t* first = &required(counts, "an array of counts");
  return {first, first + ranks(group)};
}

}  // namespace

ddp_status ddp_wait(ddp_work* work) {
  const std::unique_ptr<ddp_work> owned(work);
  return guarded([&] { required(work, "work").work.wait(); });
}

int ddp_done(const ddp_work* work) { return work->work.done() ? 1 : 0; }
void ddp_work_free(ddp_work* work) { delete work; }

ddp_status ddp_all_reduce_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                             ddp_op op, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::all_reduce_into, &Group::all_reduce_into_async, view(input, count, type),
         view(output, count, type), op_of(op), stream);
  });
}

ddp_status ddp_reduce_at(DDP_PLACE, ddp_group* group, void* data, size_t count, ddp_type type, ddp_op op, int root,
                         ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::reduce, &Group::reduce_async, view(data, count, type), op_of(op), root, stream);
  });
}

ddp_status ddp_broadcast_at(DDP_PLACE, ddp_group* group, void* data, size_t count, ddp_type type, int root,
                            ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::broadcast, &Group::broadcast_async, view(data, count, type), root, stream);
  });
}

ddp_status ddp_all_gather_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                             ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::all_gather, &Group::all_gather_async, view(input, count, type),
         view(output, count * ranks(group), type), stream);
  });
}

ddp_status ddp_gather_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                         int root, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::gather, &Group::gather_async, view(input, count, type),
         view(output, count * ranks(group), type), root, stream);
  });
}

ddp_status ddp_scatter_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                          int root, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::scatter, &Group::scatter_async, view(input, count * ranks(group), type),
         view(output, count, type), root, stream);
  });
}

ddp_status ddp_reduce_scatter_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count,
                                 ddp_type type, ddp_op op, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::reduce_scatter, &Group::reduce_scatter_async, view(input, count * ranks(group), type),
         view(output, count, type), op_of(op), stream);
  });
}

ddp_status ddp_all_to_all_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                             ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::all_to_all, &Group::all_to_all_async, view(input, count * ranks(group), type),
         view(output, count * ranks(group), type), stream);
  });
}

ddp_status ddp_all_gather_varying_at(DDP_PLACE, ddp_group* group, const void* input, void* output, const size_t* counts,
                                     ddp_type type, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    const auto all = counts_of(group, counts);
    call(group, work, &Group::all_gather_varying, &Group::all_gather_varying_async,
         view(input, all[own_index(group)], type), view(output, total(all), type), all, stream);
  });
}

ddp_status ddp_gather_varying_at(DDP_PLACE, ddp_group* group, const void* input, size_t count, void* output,
                                 const size_t* counts, ddp_type type, int root, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    const auto all = group_of(group).rank() == root ? counts_of(group, counts) : Counts();
    call(group, work, &Group::gather_varying, &Group::gather_varying_async, view(input, count, type),
         view(output, total(all), type), all, root, stream);
  });
}

ddp_status ddp_all_to_all_varying_at(DDP_PLACE, ddp_group* group, const void* input, const size_t* input_counts,
                                     void* output, const size_t* output_counts, ddp_type type, ddp_stream stream,
                                     ddp_work** work) {
  return guarded(file, line, [&] {
    const auto sent = counts_of(group, input_counts);
    const auto received = counts_of(group, output_counts);
    call(group, work, &Group::all_to_all_varying, &Group::all_to_all_varying_async, view(input, total(sent), type),
         sent, view(output, total(received), type), received, stream);
  });
}

ddp_status ddp_send_at(DDP_PLACE, ddp_group* group, const void* data, size_t count, ddp_type type, int to,
                       ddp_stream stream, ddp_work** work) {
  return guarded(file, line,
                 [&] { call(group, work, &Group::send, &Group::send_async, view(data, count, type), to, stream); });
}

ddp_status ddp_recv_at(DDP_PLACE, ddp_group* group, void* data, size_t count, ddp_type type, int from,
                       ddp_stream stream, ddp_work** work) {
  return guarded(file, line,
                 [&] { call(group, work, &Group::recv, &Group::recv_async, view(data, count, type), from, stream); });
}

ddp_status ddp_send_recv_at(DDP_PLACE, ddp_group* group, const void* input, size_t input_count, int to, void* output,
                            size_t output_count, int from, ddp_type type, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] {
    call(group, work, &Group::send_recv, &Group::send_recv_async, view(input, input_count, type), to,
         view(output, output_count, type), from, stream);
  });
}

ddp_status ddp_barrier_at(DDP_PLACE, ddp_group* group, ddp_work** work) {
  return guarded(file, line, [&] { call(group, work, &Group::barrier, &Group::barrier_async); });
}

ddp_status ddp_watch_at(DDP_PLACE, ddp_group* group, ddp_stream stream, ddp_work** work) {
  return guarded(file, line, [&] { hand_over(work, [&] { return group_of(group).watch(stream); }); });
}

ddp_status ddp_batch_begin(ddp_group* group) {
  return guarded([&] { GroupState::of(group_of(group)).begin_batch(); });
}

ddp_status ddp_batch_end(ddp_group* group, ddp_work** work) {
  return guarded([&] { hand_over(work, [&] { return GroupState::of(group_of(group)).end_batch(); }); });
}
