cmake_minimum_required(VERSION 3.20)
project(dense_example C)

find_program(TUNE tune REQUIRED)
find_package(Threads REQUIRED)
set(TUNE_LOG "" CACHE FILEPATH "A log to replay. Without one, tune picks default schedules.")
set(TUNE_FLAGS "" CACHE STRING "More flags for tune build, as a list: --target;llvm -mcpu=haswell")

# Defines a static library NAME, built from INPUT, and built again when INPUT or the log changes.
function(add_tuned_library name input)
  set(archive "${CMAKE_CURRENT_BINARY_DIR}/lib${name}.a")
  set(replay "")
  if(TUNE_LOG)
    set(replay --log "${TUNE_LOG}" --strict)
  endif()
  add_custom_command(
    OUTPUT "${archive}" "${CMAKE_CURRENT_BINARY_DIR}/${name}.h"
    COMMAND "${TUNE}" build "${input}" ${replay} ${TUNE_FLAGS}
            --cross-compiler "${CMAKE_C_COMPILER}" -o "${archive}"
    DEPENDS "${input}" ${TUNE_LOG}
    VERBATIM)
  add_custom_target(${name}_build DEPENDS "${archive}")
  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_build)
  target_include_directories(${name} INTERFACE "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(${name} INTERFACE "${archive}" Threads::Threads m ${CMAKE_DL_LIBS})
endfunction()

add_tuned_library(dense "${CMAKE_CURRENT_SOURCE_DIR}/dense.tasks")

add_executable(dense_example main.c)
target_link_libraries(dense_example PRIVATE dense)
