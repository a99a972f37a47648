# Its objects go into ddp_store, so that a program links the same libraries as with the first release.
ddp_library(
  ddp_base OBJECT
  call_page.cpp
  environment.cpp
  exit_status.cpp
  files.cpp
  io/background.cpp
  io/connection.cpp
  io/event_loop.cpp
  io/listener.cpp
  io/pipes.cpp
  io/poller.cpp
  net/abstract_name.cpp
  net/address.cpp
  net/resolve.cpp
  net/socket.cpp
  net/tcp_table.cpp
  scheduler/ancestors.cpp
  scheduler/host_list.cpp
  scheduler/mpi.cpp
  scheduler/srun.cpp
  scheduler/step.cpp
  text.cpp
  thread.cpp)
target_include_directories(ddp_base SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
# Only fmt's headers are used, since ddplaunch may need no shared library but glibc.
target_include_directories(ddp_base SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(text.cpp PROPERTIES COMPILE_DEFINITIONS FMT_HEADER_ONLY)
