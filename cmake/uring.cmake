# liburing is linked statically, so that nothing needs it at run time. Without it, reads from disk go
# to a pool of threads.
include(CheckCXXSourceCompiles)
include(CMakePushCheckState)
include(GNUInstallDirs)

if(STOKER_URING)
  find_path(STOKER_URING_HEADERS liburing.h)
  find_library(STOKER_URING_ARCHIVE liburing.a)
endif()
if(STOKER_URING AND STOKER_URING_HEADERS AND STOKER_URING_ARCHIVE)
  # It must be 2.2 or newer, and fit to go into a shared library.
  cmake_push_check_state(RESET)
  set(CMAKE_REQUIRED_FLAGS -fPIC)
  set(CMAKE_REQUIRED_INCLUDES ${STOKER_URING_HEADERS})
  set(CMAKE_REQUIRED_LINK_OPTIONS -shared)
  set(CMAKE_REQUIRED_LIBRARIES -Wl,--whole-archive ${STOKER_URING_ARCHIVE} -Wl,--no-whole-archive)
  check_cxx_source_compiles("#include <liburing.h>
    int main() { io_uring ring; return io_uring_queue_init(1, &ring, IORING_SETUP_COOP_TASKRUN); }"
    STOKER_URING_LINKS)
  cmake_pop_check_state()
endif()
if(NOT STOKER_URING OR NOT STOKER_URING_LINKS)
  message(STATUS "Stoker: building without io_uring (it needs liburing.a, 2.2 or newer)")
  return()
endif()

set_source_files_properties(src/core/ring_queue.cpp PROPERTIES
  COMPILE_DEFINITIONS STOKER_HAS_LIBURING INCLUDE_DIRECTORIES ${STOKER_URING_HEADERS})
# The CMake package has its own copy.
set(uring_dir ${CMAKE_INSTALL_LIBDIR}/stoker)
target_link_libraries(stoker PRIVATE $<BUILD_INTERFACE:${STOKER_URING_ARCHIVE}>
                                     $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${uring_dir}/liburing.a>)
if(NOT SKBUILD)
  install(FILES ${STOKER_URING_ARCHIVE} DESTINATION ${uring_dir})
endif()
