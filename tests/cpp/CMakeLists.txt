include(FetchContent)
FetchContent_Declare(GTest GIT_REPOSITORY https://github.com/google/googletest GIT_TAG v1.15.2
                     GIT_SHALLOW ON FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(GTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
if(STOKER_SANITIZE STREQUAL "thread")
  # TSan runs only the suites named *Threads*, so only their files are worth compiling.
  foreach(source IN LISTS sources)
    file(STRINGS ${source} threaded REGEX "^TEST.*\\([A-Za-z]*Threads")
    if(NOT threaded)
      list(REMOVE_ITEM sources ${source})
    endif()
  endforeach()
endif()

add_executable(stoker_tests ${sources})
target_compile_options(stoker_tests PRIVATE ${stoker_warnings} -O0)
target_include_directories(stoker_tests PRIVATE .)
target_link_libraries(stoker_tests PRIVATE stoker::stoker GTest::gtest_main)
