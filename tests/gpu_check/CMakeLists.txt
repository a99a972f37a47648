# The component gpu-check, which scripts/gpu-check packs. Its programs need only cudart, NCCL and what NCCL needs. So
# they are linked again, with no path of this machine.
add_custom_target(gpu-check)
add_dependencies(gpu-check ddplaunch)

function(ddp_packed_program name objects)
  add_executable(packed-${name} $<TARGET_OBJECTS:${objects}>)
  target_link_libraries(packed-${name} PRIVATE ddp_collectives ddp_gpu_runtime NCCL::NCCL)
  target_link_options(packed-${name} PRIVATE LINKER:--as-needed)
  set_target_properties(packed-${name} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE CXX SKIP_BUILD_RPATH ON
                                                  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(gpu-check packed-${name})
  install(TARGETS packed-${name} DESTINATION library COMPONENT gpu-check EXCLUDE_FROM_ALL)
endfunction()
ddp_packed_program(collectives-worker collectives_scenarios)
ddp_packed_program(ddp-bench ddp-bench)
ddp_packed_program(train train)

install(TARGETS ddplaunch DESTINATION bin COMPONENT gpu-check EXCLUDE_FROM_ALL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/scripts/gpu_check/ DESTINATION . COMPONENT gpu-check EXCLUDE_FROM_ALL
        FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
file(CONFIGURE OUTPUT cuda-major CONTENT "${CUDAToolkit_VERSION_MAJOR}\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cuda-major DESTINATION library COMPONENT gpu-check EXCLUDE_FROM_ALL)

ddp_scenarios(test_rehearsal.py slow)
ddp_scenarios(test_runner.py slow)
