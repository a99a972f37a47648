# The workers' library, ddp::collectives.
ddp_library(
  ddp_collectives STATIC
  bootstrap/bootstrap.cpp
  bootstrap/session.cpp
  core/context.cpp
  core/failure.cpp
  core/local_backend.cpp
  core/rank_table.cpp
  core/reduce.cpp
  core/request.cpp
  data_parallel/atomic_file.cpp
  data_parallel/checkpoint.cpp
  data_parallel/checkpoint_format.cpp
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
  shm/backend.cpp
  shm/collectives.cpp
  shm/handover.cpp
  shm/segment.cpp)
add_library(ddp::collectives ALIAS ddp_collectives)
set_target_properties(ddp_collectives PROPERTIES EXPORT_NAME collectives)
target_include_directories(ddp_collectives PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(ddp_collectives SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
target_link_libraries(ddp_collectives PUBLIC ddp_store PRIVATE ddp_gpu_runtime ${CMAKE_DL_LIBS})

ddp_optional_source(ddp_collectives DDP_HAS_GLOO "gloo/backend.cpp;gloo/mesh.cpp" gloo/absent.cpp gloo)
ddp_optional_source(ddp_collectives DDP_HAS_NCCL "nccl/backend.cpp;nccl/communicator.cpp;nccl/teardown_thread.cpp"
                    nccl/absent.cpp NCCL::NCCL)

# GCC vectorises these loops only at -O3, and their selects only if no comparison may trap.
if(NOT CMAKE_BUILD_TYPE STREQUAL Debug AND NOT DDP_SANITIZERS)
  set_source_files_properties(core/reduce.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endif()
