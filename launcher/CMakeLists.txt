find_package(spdlog 1.9 REQUIRED)

foreach(file doctor/describe_python.py preload/python/_ddplaunch_hazards.py preload/python/_ddplaunch_worker.py
             preload/python/warm_process.py probe/python/inspector.py probe/python/sitecustomize.py)
  get_filename_component(module ${file} NAME_WE)
  file(READ ${file} ${module})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(spec/python_sources.cpp.in python_sources.cpp @ONLY)

ddp_part(
  ddp_launcher launcher
  agent/agent.cpp
  agent/attempt.cpp
  agent/run.cpp
  agent/supervisor.cpp
  agent/worker.cpp
  diagnosis/absentees.cpp
  diagnosis/failure_rules.cpp
  diagnosis/hang_policy.cpp
  diagnosis/hang_report.cpp
  diagnosis/locate.cpp
  diagnosis/memory.cpp
  diagnosis/rank_groups.cpp
  diagnosis/view.cpp
  doctor/check.cpp
  doctor/collective_checks.cpp
  doctor/gpu_checks.cpp
  doctor/peers.cpp
  doctor/python_checks.cpp
  doctor/system_checks.cpp
  feedback/deletion_watch.cpp
  feedback/line_pipe.cpp
  feedback/lines.cpp
  feedback/metrics_merger.cpp
  feedback/scratch_folder.cpp
  feedback/worker_timers.cpp
  output/async_writer.cpp
  output/console.cpp
  output/line_mux.cpp
  output/log_folder.cpp
  output/open_file.cpp
  output/outflow.cpp
  output/outputs.cpp
  output/private_folder.cpp
  output/routing.cpp
  output/terminal.cpp
  output/worker_stream.cpp
  plan/cgroups.cpp
  plan/cpus.cpp
  plan/interfaces.cpp
  plan/macros.cpp
  plan/network_survey.cpp
  plan/node_plan.cpp
  plan/survey.cpp
  plan/worker_spec.cpp
  preload/preloader.cpp
  preload/warm_command.cpp
  probe/nccl_ras.cpp
  probe/probe.cpp
  probe/python_probe.cpp
  process/helper.cpp
  process/keeper.cpp
  process/keeper_channel.cpp
  process/own_process.cpp
  process/process_table.cpp
  process/signals.cpp
  process/spawn.cpp
  process/warm_process.cpp
  remote/address_probe.cpp
  remote/channel.cpp
  remote/fleet.cpp
  remote/forwarding.cpp
  remote/frames.cpp
  remote/head.cpp
  remote/hosts.cpp
  remote/relay.cpp
  remote/ssh.cpp
  remote/ssh_link.cpp
  report/closing.cpp
  report/console_text.cpp
  report/history.cpp
  report/json_files.cpp
  report/last_words.cpp
  report/reporter.cpp
  scheduler/host_list.cpp
  scheduler/requeue.cpp
  scheduler/slurm.cpp
  spec/environment.cpp
  spec/program.cpp
  spec/random_name.cpp
  spec/secret_source.cpp
  spec/workload.cpp
  status/http_port.cpp
  status/prometheus.cpp
  status/request_server.cpp
  status/status_socket.cpp
  status/status_text.cpp
  watch/attempt_watch.cpp
  watch/census.cpp
  watch/gpu_watch.cpp
  watch/lookout.cpp
  watch/mailbox.cpp
  watch/notes.cpp
  watch/observer.cpp
  watch/report_flow.cpp
  watch/vitals.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/python_sources.cpp)
target_link_libraries(ddp_launcher PUBLIC ddp_rendezvous ddp_gpu_discovery PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(ddp_launcher SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
  find_package(Boost REQUIRED COMPONENTS process)
  target_link_libraries(ddp_launcher PRIVATE Boost::process)
endif()

# spdlog and fmt are used as headers only, since the program may need no shared library but glibc.
target_include_directories(ddp_launcher SYSTEM PRIVATE $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(ddp_launcher PRIVATE $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_COMPILE_DEFINITIONS>)
set_source_files_properties(report/reporter.cpp PROPERTIES COMPILE_DEFINITIONS FMT_HEADER_ONLY)
