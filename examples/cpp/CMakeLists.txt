cmake_minimum_required(VERSION 3.24)
project(stoker_examples LANGUAGES CXX)

find_package(stoker REQUIRED)
foreach(name IN ITEMS batches sample_ring)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE stoker::stoker)
endforeach()
