# Each source file here is one module of `stoker._native`, so a command loads only the layers it uses.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(layer ${source} NAME_WE)
  nanobind_add_module(native_${layer} NB_SUPPRESS_WARNINGS NB_DOMAIN stoker ${source})
  set_target_properties(native_${layer} PROPERTIES OUTPUT_NAME ${layer})
  target_compile_options(native_${layer} PRIVATE ${stoker_warnings})
  target_link_libraries(native_${layer} PRIVATE stoker::stoker)
  # The static CUDA runtime must stay apart from torch's, and OpenMP load only where it is used.
  target_link_options(native_${layer} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
  install(TARGETS native_${layer} LIBRARY DESTINATION stoker/_native)
endforeach()
