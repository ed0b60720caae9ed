# nlohmann/json parses a store's manifest. It is headers only and private, so a program that links
# Stoker needs none of it. pip brings it as a build requirement; other builds take the system's.
if(SKBUILD)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json; print(nlohmann_json.__path__[0])"
    OUTPUT_VARIABLE json_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(json_package)
  set(json_headers ${json_package}/include)
else()
  find_package(nlohmann_json 3.10 QUIET)
  if(NOT nlohmann_json_FOUND)
    message(FATAL_ERROR "Stoker needs nlohmann/json 3.10 or newer: install nlohmann-json3-dev "
                        "(Debian, Ubuntu), json-devel (Fedora) or nlohmann_json (conda)")
  endif()
  get_target_property(json_headers nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
endif()
set_source_files_properties(src/store/json.cpp PROPERTIES INCLUDE_DIRECTORIES "${json_headers}")
