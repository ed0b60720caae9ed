# Each folder here is one module of `stoker._native`. `telemetry` loads alone, and only `layers` needs
# OpenMP, which it takes from torch.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
if(nanobind_VERSION VERSION_LESS 2.12)  # Older ones compile, but refuse some calls with optional arrays.
  message(FATAL_ERROR "nanobind is ${nanobind_VERSION}, but Stoker needs 2.12 or newer")
endif()

foreach(name IN ITEMS engine layers telemetry)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  nanobind_add_module(native_${name} NB_SUPPRESS_WARNINGS NB_DOMAIN stoker ${sources})
  set_target_properties(native_${name} PROPERTIES OUTPUT_NAME ${name})
  target_include_directories(native_${name} PRIVATE .)
  target_compile_options(native_${name} PRIVATE ${stoker_warnings})
  target_link_libraries(native_${name} PRIVATE stoker::stoker)
  # The static CUDA runtime must stay apart from torch's, and OpenMP load only where it is used.
  target_link_options(native_${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
  install(TARGETS native_${name} LIBRARY DESTINATION stoker/_native)
endforeach()
# nanobind compiles for size, but these have loops over every tensor of a batch.
set_source_files_properties(engine/collate.cpp engine/exported.cpp PROPERTIES COMPILE_OPTIONS -O2)
