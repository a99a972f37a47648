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
  text.cpp
  thread.cpp)
target_include_directories(ddp_base SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
# As headers only, since ddplaunch may need no shared library but glibc.
target_link_libraries(ddp_base PUBLIC fmt::fmt-header-only)
