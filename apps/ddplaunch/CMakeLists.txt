ddp_library(
  ddp_command_line STATIC
  command_line.cpp
  commands/doctor.cpp
  commands/dry_run.cpp
  commands/hosts.cpp
  commands/past_runs.cpp
  commands/profile.cpp
  commands/relay.cpp
  commands/restart.cpp
  commands/running_jobs.cpp
  commands/serve.cpp
  commands/shim.cpp
  commands/status.cpp
  flags/checkpoint_options.cpp
  flags/commands.cpp
  flags/flags.cpp
  flags/job_options.cpp
  flags/options.cpp
  flags/rendezvous_options.cpp
  flags/script_mistakes.cpp
  manual/completion.cpp
  manual/manual.cpp
  shim/forwarder.cpp
  shim/shim_folder.cpp
  shim/stand_in.cpp
  shim/wrapped_command.cpp)
target_link_libraries(ddp_command_line PUBLIC ddp_launcher PRIVATE CLI11::CLI11)

add_executable(ddplaunch main.cpp)
target_link_libraries(ddplaunch PRIVATE ddp_command_line)
set_source_files_properties(main.cpp commands/doctor.cpp manual/write_manual.cpp
                            PROPERTIES COMPILE_DEFINITIONS DDP_VERSION="${PROJECT_VERSION}")
if(NOT DDP_SANITIZERS)
  # It needs only glibc at run time, so that it can be copied into any container.
  target_link_options(ddplaunch PRIVATE -static-libstdc++ -static-libgcc)
endif()
if(SKBUILD)
  install(TARGETS ddplaunch DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT launcher)
  if(DDP_BUNDLED_LICENSES)
    install(DIRECTORY ${DDP_BUNDLED_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT launcher)
  endif()
else()
  install(TARGETS ddplaunch COMPONENT launcher)
endif()

# The man page, the completion scripts and the flag reference, in manual/ of the build folder.
set(manual ${PROJECT_BINARY_DIR}/manual)
set(pages ${manual}/ddplaunch.1 ${manual}/ddplaunch.bash ${manual}/ddplaunch.zsh ${manual}/flags.md)
add_executable(write-manual manual/write_manual.cpp)
target_link_libraries(write-manual PRIVATE ddp_command_line)
set_target_properties(write-manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${manual})
add_custom_command(OUTPUT ${pages} COMMAND write-manual DEPENDS write-manual WORKING_DIRECTORY ${manual})
add_custom_target(manual ALL DEPENDS ${pages})
add_custom_target(flag-reference
  COMMAND ${CMAKE_COMMAND} -E copy ${manual}/flags.md ${PROJECT_SOURCE_DIR}/docs/reference)
add_dependencies(flag-reference manual)

install(FILES ${manual}/ddplaunch.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT manual)
install(FILES ${manual}/ddplaunch.bash RENAME ddplaunch
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT manual)
install(FILES ${manual}/ddplaunch.zsh RENAME _ddplaunch
        DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT manual)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC COMPONENT manual)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC COMPONENT manual)
