# The c10d store, with all of base/. Workers link this as ddp::store.
ddp_library(
  ddp_store STATIC
  store/background_server.cpp
  store/client.cpp
  store/request_parser.cpp
  store/service.cpp
  store/state.cpp)
target_sources(ddp_store PRIVATE $<TARGET_OBJECTS:ddp_base>)
add_library(ddp::store ALIAS ddp_store)
set_target_properties(ddp_store PROPERTIES EXPORT_NAME store)
target_include_directories(ddp_store PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(ddp_store SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
target_link_libraries(ddp_store PUBLIC Threads::Threads $<BUILD_INTERFACE:ddp_base>)

# Membership: the pure state machines, and the I/O that lets agents meet.
ddp_library(
  ddp_rendezvous STATIC
  protocol/codec.cpp
  protocol/configuration.cpp
  protocol/coordinator/admission.cpp
  protocol/coordinator/attempts.cpp
  protocol/coordinator/coordinator.cpp
  protocol/coordinator/departures.cpp
  protocol/coordinator/gathering.cpp
  protocol/coordinator/job_state.cpp
  protocol/coordinator/liveness.cpp
  protocol/coordinator/pool.cpp
  protocol/coordinator/voting.cpp
  protocol/election.cpp
  protocol/fault_history.cpp
  protocol/heartbeat.cpp
  protocol/job.cpp
  protocol/local_attempt.cpp
  protocol/local_roles.cpp
  protocol/member.cpp
  protocol/node_table.cpp
  protocol/participant.cpp
  protocol/past_coordinators.cpp
  protocol/quorum.cpp
  protocol/ranking.cpp
  protocol/restart_policy.cpp
  protocol/search.cpp
  protocol/succession.cpp
  protocol/tally.cpp
  protocol/workload.cpp
  transport/client_handshake.cpp
  transport/connector.cpp
  transport/link.cpp
  transport/link_table.cpp
  transport/listeners.cpp
  transport/protocol_sniffer.cpp
  transport/secret.cpp
  transport/server.cpp
  transport/server_handshake.cpp
  transport/shared_port.cpp
  transport/store_host.cpp
  transport/transport.cpp)
target_link_libraries(ddp_rendezvous PUBLIC ddp_store PRIVATE nlohmann_json::nlohmann_json Sodium::sodium)
# The simulation's tests link faulty copies in place of these.
set_source_files_properties(protocol/coordinator/job_state.cpp protocol/coordinator/liveness.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
