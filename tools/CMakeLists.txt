# All of `ferrule inspect` but json_read(), of which the command and inspect/join/ each have their own.
file(GLOB_RECURSE inspection_sources CONFIGURE_DEPENDS inspect/*.c)
list(FILTER inspection_sources EXCLUDE REGEX "/inspect/(join/[^/]*|json/handover\\.c)$")
add_library(inspection STATIC commands.c text.c ${inspection_sources})
target_include_directories(inspection PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(inspection PUBLIC FERRULE_VERSION="${PROJECT_VERSION}"
                                             FERRULE_LIBDIR="${FERRULE_LIBDIR}"
                                             FERRULE_UCX_PREFIX="${FERRULE_UCX_PREFIX}")
target_link_libraries(inspection PUBLIC m)

file(GLOB command_sources CONFIGURE_DEPENDS info/*.c perf/*.c perf/check/*.c run/*.c)
add_executable(ferrule main.c doctor.c prefix.c inspect/json/handover.c ${command_sources})
target_link_libraries(ferrule PRIVATE inspection ucp Threads::Threads ${CMAKE_DL_LIBS})

# DT_RPATH, unlike DT_RUNPATH, outranks LD_LIBRARY_PATH, so a UCX on that path is never taken by
# accident. LD_PRELOAD still wins, which is how `ferrule perf` measures another libucp.
target_link_options(ferrule PRIVATE LINKER:--disable-new-dtags)
set_target_properties(ferrule PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../${FERRULE_LIBDIR}")

install(TARGETS ferrule RUNTIME DESTINATION bin)

# A program that the command becomes for work that needs other libraries.
function(install_helper name)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ferrule-${name}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${FERRULE_LIBDIR}/libexec)
  if(NOT FERRULE_PORTABLE)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  add_dependencies(ferrule ${name})
  install(TARGETS ${name} RUNTIME DESTINATION ${FERRULE_LIBDIR}/libexec)
endfunction()

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
add_subdirectory(doctor)
add_subdirectory(inspect/join)

# The command answers to the names of UCX's tools, in a folder that only `ferrule run` puts in PATH.
set(tools_folder ${PROJECT_BINARY_DIR}/${FERRULE_LIBDIR}/bin)
file(RELATIVE_PATH to_command ${tools_folder} ${PROJECT_BINARY_DIR}/bin/ferrule)
file(MAKE_DIRECTORY ${tools_folder})
foreach(name ucx_info ucx_perftest)
  file(CREATE_LINK ${to_command} ${tools_folder}/${name} SYMBOLIC)
  if(NOT SKBUILD)
    install(FILES ${tools_folder}/${name} DESTINATION ${FERRULE_LIBDIR}/bin)
  endif()
endforeach()

# What `ferrule run` preloads, and what Python's load_library() opens. The options keep the last
# call of preload/redirect.c a jump in every kind of build.
function(add_preload name ucp_only)
  add_library(${name} MODULE preload/alias.c preload/dynamic.c preload/loaded.c
                             preload/lookahead.c preload/strays.c ${ARGN})
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE UCP_ONLY=${ucp_only})
  target_compile_options(${name} PRIVATE -O2 -foptimize-sibling-calls -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all LINKER:-z,defs,-z,nodelete)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(ferrule ${name})
  install(TARGETS ${name} LIBRARY DESTINATION ${FERRULE_LIBDIR})
endfunction()

add_preload(ferrule_run false preload/redirect.c preload/restart.c)
add_preload(ferrule_run_ucp true preload/redirect.c preload/restart.c)
add_preload(ferrule_python false preload/python.c)
