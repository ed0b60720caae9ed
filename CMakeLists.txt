cmake_minimum_required(VERSION 3.24)
project(stoker VERSION 0.1.0 LANGUAGES CXX)

set(STOKER_CUDA ON CACHE STRING "Compile the CUDA back end: ON if nvcc is found, REQUIRED or OFF")
option(STOKER_URING "Read from disk through io_uring, if liburing is found" ON)
option(STOKER_TESTS "Build the C++ tests" OFF)
option(STOKER_WERROR "Treat warnings as errors" OFF)
set(STOKER_SANITIZE "" CACHE STRING "A value for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(STOKER_SANITIZE)
  add_compile_options(-fsanitize=${STOKER_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${STOKER_SANITIZE})
endif()
# No SIMD vector is passed by value between two instruction sets.
set(stoker_warnings
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi>
    $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${STOKER_WERROR}>>:-Werror>)

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS src/*.cu)
add_library(stoker STATIC ${host_sources} ${device_sources})
add_library(stoker::stoker ALIAS stoker)
target_compile_features(stoker PUBLIC cxx_std_20)
target_compile_options(stoker PRIVATE ${stoker_warnings})
target_include_directories(
  stoker PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/src>"
                $<INSTALL_INTERFACE:include>)
target_link_libraries(stoker PRIVATE Threads::Threads OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# A square root that may set errno cannot be vectorised.
set_source_files_properties(src/kernels/cpu/update_rows.cpp PROPERTIES COMPILE_OPTIONS -fno-math-errno)

include(cmake/json.cmake)
include(cmake/uring.cmake)
include(cmake/cuda.cmake)
if(SKBUILD)
  add_subdirectory(bindings)
else()
  include(cmake/package.cmake)
endif()
if(STOKER_TESTS)
  add_subdirectory(tests/cpp)
endif()
