# Under pip, and before project(): where the system cannot build the launcher, takes the scripts' toolchain instead.

set(ddp_search -G ${CMAKE_GENERATOR})
foreach(setting CMAKE_MAKE_PROGRAM CMAKE_CXX_COMPILER CMAKE_PREFIX_PATH)
  if(${setting})
    string(REPLACE ";" "\\;" value "${${setting}}")
    list(APPEND ddp_search "-D${setting}=${value}")
  endif()
endforeach()
separate_arguments(ddp_users_arguments UNIX_COMMAND "$ENV{CMAKE_ARGS}")
get_filename_component(ddp_cmake_folder ${CMAKE_COMMAND} DIRECTORY)
get_filename_component(ddp_python_folder "${Python_EXECUTABLE}" DIRECTORY)

# With PYTHONPATH, pip hides the environment's packages, and itself among them.
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH "PATH=${ddp_python_folder}:${ddp_cmake_folder}:$ENV{PATH}"
          bash ${CMAKE_CURRENT_LIST_DIR}/../scripts/lib/toolchain-for-pip ${ddp_search} ${ddp_users_arguments}
  OUTPUT_VARIABLE ddp_toolchain_file OUTPUT_STRIP_TRAILING_WHITESPACE
  RESULT_VARIABLE ddp_failed)
if(ddp_failed)
  message(FATAL_ERROR "There is no toolchain to build ddplaunch with, for the reason above.")
elseif(ddp_toolchain_file)
  set(CMAKE_TOOLCHAIN_FILE ${ddp_toolchain_file} CACHE FILEPATH "The toolchain from conda-forge")
endif()
