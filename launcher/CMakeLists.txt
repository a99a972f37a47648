foreach(module _ddplaunch_auto _ddplaunch_forks _ddplaunch_hazards _ddplaunch_imports _ddplaunch_source _ddplaunch_worker
               describe_python imports inspector learner notes reinit saves shim_call shim_start signals sitecustomize
               step_clock terminal time_all_reduce timers warm_process)
  file(READ python/${module}.py ${module})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS python/${module}.py)
endforeach()
configure_file(python/sources.cpp.in python_sources.cpp @ONLY)
file(READ page/style.css page_style)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/style.css)
configure_file(page/style.cpp.in page_style.cpp @ONLY)

ddp_library(
  ddp_launcher STATIC
  agent/agent.cpp
  agent/attempt.cpp
  agent/run.cpp
  agent/stop_gate.cpp
  agent/supervisor.cpp
  agent/time_limit.cpp
  agent/worker.cpp
  checkpoints/catalog.cpp
  checkpoints/file_format.cpp
  checkpoints/inventory.cpp
  checkpoints/judge.cpp
  checkpoints/layout.cpp
  checkpoints/order.cpp
  checkpoints/own_folder.cpp
  checkpoints/record.cpp
  checkpoints/resume_policy.cpp
  checkpoints/save_history.cpp
  checkpoints/scan.cpp
  checkpoints/write_watch.cpp
  diagnosis/absentees.cpp
  diagnosis/collective_timeout.cpp
  diagnosis/disks.cpp
  diagnosis/evidence.cpp
  diagnosis/failure_rules.cpp
  diagnosis/frame.cpp
  diagnosis/gpu_memory.cpp
  diagnosis/gpu_rules.cpp
  diagnosis/hang_policy.cpp
  diagnosis/hang_report.cpp
  diagnosis/hook_note.cpp
  diagnosis/locate.cpp
  diagnosis/memory.cpp
  diagnosis/obstacles.cpp
  diagnosis/sizes.cpp
  diagnosis/stderr_tail.cpp
  diagnosis/view.cpp
  doctor/check.cpp
  doctor/collective_checks.cpp
  doctor/cuda_checks.cpp
  doctor/gpu_checks.cpp
  doctor/peers.cpp
  doctor/python_checks.cpp
  doctor/system_checks.cpp
  events/console_text.cpp
  events/final_message.cpp
  events/json_files.cpp
  events/reporter.cpp
  events/run_record.cpp
  history/figures.cpp
  history/history.cpp
  history/json_leaves.cpp
  history/metrics_file.cpp
  history/run.cpp
  history/run_events.cpp
  history/run_folder.cpp
  history/run_table.cpp
  history/stored_json.cpp
  history/timeline_file.cpp
  metrics/lines.cpp
  metrics/metrics_merger.cpp
  metrics/statistics.cpp
  monitor/attempt_monitor.cpp
  monitor/checkpoint_choice.cpp
  monitor/checkpoint_monitor.cpp
  monitor/failure_analyzer.cpp
  monitor/failure_poll.cpp
  monitor/gpu_monitor.cpp
  monitor/hang_monitor.cpp
  monitor/job_poll.cpp
  monitor/nccl_ras.cpp
  monitor/node_sampler.cpp
  monitor/pace_monitor.cpp
  monitor/peer_messages.cpp
  monitor/probe.cpp
  monitor/python_probe.cpp
  monitor/rank_tracker.cpp
  monitor/report_collector.cpp
  monitor/save_monitor.cpp
  monitor/step_monitor.cpp
  monitor/step_page.cpp
  monitor/step_signals.cpp
  monitor/worker_channels.cpp
  monitor/worker_timers.cpp
  output/async_writer.cpp
  output/bounded_writer.cpp
  output/console.cpp
  output/line_mux.cpp
  output/log_folder.cpp
  output/outputs.cpp
  output/private_folder.cpp
  output/routing.cpp
  output/terminal.cpp
  output/text_table.cpp
  output/worker_stream.cpp
  pace/ledger.cpp
  pace/pace.cpp
  pace/profile.cpp
  pace/slow_rank.cpp
  pace/step_history.cpp
  pace/timeline.cpp
  page/attempt_rows.cpp
  page/line_chart.cpp
  page/markup.cpp
  page/metric_sections.cpp
  page/page.cpp
  page/rank_rows.cpp
  page/rank_sections.cpp
  page/series.cpp
  page/text_sections.cpp
  page/time_axis.cpp
  plan/argument_macros.cpp
  plan/interfaces.cpp
  plan/macros.cpp
  plan/node_plan.cpp
  plan/resources.cpp
  plan/survey.cpp
  plan/worker_spec.cpp
  preload/preloader.cpp
  process/keeper.cpp
  process/keeper_channel.cpp
  process/open_files.cpp
  process/own_process.cpp
  process/process_table.cpp
  process/signals.cpp
  process/spawn.cpp
  process/subprocess.cpp
  process/warm_process.cpp
  scheduler/allocation.cpp
  scheduler/detection.cpp
  scheduler/host_exchange.cpp
  scheduler/requeue.cpp
  scheduler/slurm.cpp
  scheduler/time_left.cpp
  scratch/deletion_watch.cpp
  scratch/line_pipe.cpp
  scratch/scratch_folder.cpp
  spec/checkpoint_spec.cpp
  spec/elf.cpp
  spec/program.cpp
  spec/secret_source.cpp
  spec/workload.cpp
  ssh/address_probe.cpp
  ssh/forwarding.cpp
  ssh/frames.cpp
  ssh/head.cpp
  ssh/hosts.cpp
  ssh/job_controller.cpp
  ssh/relay.cpp
  ssh/ssh.cpp
  ssh/ssh_link.cpp
  status/http_port.cpp
  status/profile_report.cpp
  status/prometheus.cpp
  status/request_server.cpp
  status/status_socket.cpp
  status/status_text.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/page_style.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/python_sources.cpp)
target_link_libraries(ddp_launcher PUBLIC ddp_rendezvous ddp_gpu_discovery PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(ddp_launcher SYSTEM PRIVATE ${Boost_INCLUDE_DIRS})
target_link_libraries(ddp_launcher PRIVATE ${Boost_PROCESS_LIBRARIES})

# Its own target would link the shared fmt, and the program may need no shared library but glibc.
target_include_directories(ddp_launcher SYSTEM PRIVATE $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(events/reporter.cpp PROPERTIES COMPILE_DEFINITIONS "SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY")
