# The simulated device. It is a project of its own, so that no build of Stoker can include it.
cmake_minimum_required(VERSION 3.24)
project(simulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_package(CUDAToolkit 13 REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "from importlib.util import find_spec; print(*find_spec('torch').submodule_search_locations)"
  OUTPUT_VARIABLE torch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# Preloaded, it comes before libcudart and cuBLAS. Its name makes it the driver as well.
add_library(cuda SHARED device.cpp launches.cpp memory.cpp operation.cpp ordering.cpp streams.cpp)
set_target_properties(cuda PROPERTIES SOVERSION 1)
target_include_directories(cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

# The first loads this one when torch initialises CUDA.
add_library(operators MODULE operators.cpp)
target_include_directories(operators SYSTEM PRIVATE ${torch}/include)
target_link_directories(operators PRIVATE ${torch}/lib)
target_link_libraries(operators PRIVATE cuda c10 torch_cpu torch_cuda)
