cmake_minimum_required(VERSION 3.24)
project(sample_ring LANGUAGES CXX)

find_package(stoker REQUIRED)
add_executable(sample_ring sample_ring.cpp)
target_link_libraries(sample_ring PRIVATE stoker::stoker)
