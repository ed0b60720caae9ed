# Compiles `device_sources` with nvcc if there is a usable one, and otherwise as plain C++, which
# leaves their steps able to run on host threads only.
set(STOKER_HAS_CUDA OFF)
if(STOKER_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(STOKER_CUDA AND CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
  if(nvcc_version MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    set(STOKER_HAS_CUDA ON)
  endif()
endif()

if(NOT STOKER_HAS_CUDA)
  if(STOKER_CUDA STREQUAL "REQUIRED")
    message(FATAL_ERROR "Stoker: STOKER_CUDA=REQUIRED needs nvcc 12 or newer on PATH")
  endif()
  message(STATUS "Stoker: building without CUDA (it needs nvcc 12 or newer)")
  set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX)
  return()
endif()

set(architectures ${CMAKE_CUDA_ARCHITECTURES} $ENV{CUDAARCHS})
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# Machine code for the GPUs present, if this nvcc knows them, and PTX for all others.
if(NOT architectures)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  foreach(present IN LISTS CMAKE_CUDA_ARCHITECTURES_NATIVE)
    string(REGEX MATCH "^[0-9]+" number "${present}")
    if(number AND known MATCHES "sm_${number}\n")
      list(APPEND architectures ${number}-real)
    endif()
  endforeach()
  list(APPEND architectures 75-virtual)
  # enable_language cached nvcc's default, which the next configuration would take for a choice.
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "CUDA architectures" FORCE)
endif()
message(STATUS "Stoker: building with CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")

# The target was made before CUDA was enabled, so it did not take these up by itself.
set_target_properties(
  stoker PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_RUNTIME_LIBRARY None
                    CUDA_COMPILER_LAUNCHER "${CMAKE_CUDA_COMPILER_LAUNCHER}")
# The standard is a flag, because CMake before 3.25.2 drops CUDA_STANDARD 20 without a word.
set(nvcc_flags -std=c++20 --extended-lambda --expt-relaxed-constexpr -lineinfo)
target_compile_options(
  stoker PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>"
                 $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${STOKER_WERROR}>>:-Werror=all-warnings>)
target_link_libraries(stoker PRIVATE CUDA::cudart_static)
