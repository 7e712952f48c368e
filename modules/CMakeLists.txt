# Usage: add_ferrule_module(NAME SOURCE...). Makes the target module_NAME, built as ferrule_NAME.so.
# A module is linked with nothing of the engine's, and may use only files that need none of it.
function(add_ferrule_module name)
  set(target module_${name})
  add_library(${target} MODULE ${ARGN})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ferrule_${name} C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${FERRULE_LIBDIR}/modules)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
  target_compile_options(${target} PRIVATE -fno-strict-aliasing) # as for the engine's lists
  target_link_options(${target} PRIVATE LINKER:-z,now,-z,relro,-z,nodelete,--as-needed)
  if(NOT FERRULE_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:-z,defs)
  endif()
  install(TARGETS ${target} LIBRARY DESTINATION ${FERRULE_LIBDIR}/modules)
endfunction()

file(GLOB module_lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${module_lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
