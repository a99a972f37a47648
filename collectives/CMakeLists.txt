# The workers' library, ddp::collectives.
ddp_library(
  ddp_collectives STATIC
  bootstrap/bootstrap.cpp
  bootstrap/session.cpp
  c/data_parallel.cpp
  c/groups.cpp
  c/operations.cpp
  core/context.cpp
  core/failure.cpp
  core/local_backend.cpp
  core/rank_table.cpp
  core/reduce.cpp
  core/request.cpp
  data_parallel/atomic_file.cpp
  data_parallel/checkpoint.cpp
  data_parallel/checkpoint_format.cpp
  data_parallel/checkpoint_plan.cpp
  data_parallel/gradients.cpp
  data_parallel/metrics.cpp
  data_parallel/report.cpp
  data_parallel/sampler.cpp
  group/call.cpp
  group/factory.cpp
  group/group.cpp
  group/init.cpp
  group/settings.cpp
  group/state.cpp
  group/work_queue.cpp
  multi_node/backend.cpp
  multi_node/blocks.cpp
  multi_node/collective.cpp
  shm/backend.cpp
  shm/collectives.cpp
  shm/handover.cpp
  shm/messages.cpp
  shm/segment.cpp
  shm/steps.cpp
  tcp/connections.cpp
  tcp/exchange.cpp
  tcp/listener.cpp)
add_library(ddp::collectives ALIAS ddp_collectives)
set_target_properties(ddp_collectives PROPERTIES EXPORT_NAME collectives)
target_include_directories(ddp_collectives PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(ddp_collectives SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
target_link_libraries(ddp_collectives PUBLIC ddp_store PRIVATE ddp_gpu_runtime ${CMAKE_DL_LIBS})

set(nccl_sources nccl/backend.cpp nccl/calls.cpp nccl/communicator.cpp nccl/lost_peers.cpp nccl/teardown_thread.cpp)
ddp_optional_source(ddp_collectives DDP_HAS_NCCL "${nccl_sources}" nccl/absent.cpp NCCL::NCCL)
ddp_join_folders(ddp_collectives)

# The same library for programs that use only ddp.h. It does not ask for C++20.
add_library(ddp_c INTERFACE)
add_library(ddp::c ALIAS ddp_c)
set_target_properties(ddp_c PROPERTIES EXPORT_NAME c)
target_include_directories(ddp_c INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(ddp_c INTERFACE $<LINK_ONLY:ddp::collectives>)

# GCC vectorises these loops only at -O3, and their selects only if no comparison may trap.
if(NOT CMAKE_BUILD_TYPE STREQUAL Debug AND NOT DDP_SANITIZERS)
  set_source_files_properties(core/reduce.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endif()
