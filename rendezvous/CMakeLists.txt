# The c10d store, with the sockets and event loop under it. Workers link this as ddp::store.
ddp_part(
  ddp_store rendezvous
  feedback/call_board.cpp
  io/background.cpp
  io/connection.cpp
  io/event_loop.cpp
  io/listener.cpp
  io/poller.cpp
  net/abstract_name.cpp
  net/address.cpp
  net/resolve.cpp
  net/socket.cpp
  store/background_server.cpp
  store/client.cpp
  store/request_parser.cpp
  store/service.cpp
  store/state.cpp
  util/files.cpp
  util/text.cpp
  util/thread.cpp)
add_library(ddp::store ALIAS ddp_store)
set_target_properties(ddp_store PROPERTIES EXPORT_NAME store)
target_include_directories(ddp_store PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(ddp_store SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
target_link_libraries(ddp_store PUBLIC Threads::Threads)

# Membership: the pure state machines, and the I/O that lets agents meet.
ddp_part(
  ddp_rendezvous rendezvous
  meeting/caller.cpp
  meeting/dialer.cpp
  meeting/doors.cpp
  meeting/front_door.cpp
  meeting/link.cpp
  meeting/lobby.cpp
  meeting/meeting.cpp
  meeting/reception.cpp
  meeting/secret.cpp
  meeting/server.cpp
  meeting/store_host.cpp
  meeting/switchboard.cpp
  membership/ballot.cpp
  membership/charter.cpp
  membership/codec.cpp
  membership/coordinator.cpp
  membership/coordinator_charters.cpp
  membership/coordinator_nodes.cpp
  membership/coordinator_pool.cpp
  membership/coordinator_silence.cpp
  membership/heartbeat.cpp
  membership/job.cpp
  membership/local_attempt.cpp
  membership/mandate.cpp
  membership/member.cpp
  membership/participant.cpp
  membership/participant_search.cpp
  membership/past_coordinators.cpp
  membership/ranking.cpp
  membership/restart_policy.cpp
  membership/roster.cpp
  membership/search.cpp
  membership/strikes.cpp
  membership/succession.cpp
  membership/tally.cpp
  membership/workload.cpp
  net/tcp_table.cpp)
target_link_libraries(ddp_rendezvous PUBLIC ddp_store PRIVATE nlohmann_json::nlohmann_json Sodium::sodium)
# The simulation's tests link faulty copies in place of this.
set_source_files_properties(membership/coordinator_silence.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
