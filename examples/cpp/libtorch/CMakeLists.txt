# CMAKE_PREFIX_PATH names Stoker's prefix, and libtorch's folder or that of Python's torch package.
cmake_minimum_required(VERSION 3.24)
project(train_sage LANGUAGES CXX)

find_package(stoker REQUIRED)

# Only torch's CPU half is used. `find_package(Torch)` would also ask for the CUDA toolkit that
# torch was built with.
find_path(torch_headers ATen/DLConvertor.h REQUIRED)
find_library(torch_cpu torch_cpu REQUIRED)
find_library(c10 c10 REQUIRED)

add_executable(train_sage train_sage.cpp)
target_include_directories(train_sage SYSTEM PRIVATE ${torch_headers}
                                                     ${torch_headers}/torch/csrc/api/include)
target_link_libraries(train_sage PRIVATE stoker::stoker ${torch_cpu} ${c10})
