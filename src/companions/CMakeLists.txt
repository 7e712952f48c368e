# Stand-ins for UCX's other libraries, so that binaries which name them load. None needs another,
# or the engine, so each works beside a foreign copy of the rest. See docs/companions.md.
function(add_companion name)
  add_library(${name} SHARED ${ARGN})
  add_library(Ferrule::${name} ALIAS ${name})
  set_target_properties(${name} PROPERTIES SOVERSION 0 C_VISIBILITY_PRESET hidden)
  target_include_directories(${name}
    PRIVATE ${PROJECT_SOURCE_DIR}/src
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
           $<INSTALL_INTERFACE:${FERRULE_INCLUDEDIR}>)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:-z,now,-z,relro,-z,nodelete,--as-needed)
  if(NOT FERRULE_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:-z,defs)
  endif()
  install(TARGETS ${name} EXPORT Ferrule LIBRARY DESTINATION ${FERRULE_LIBDIR} ${FERRULE_NAMELINK})
endfunction()

set(reporting report.c ../base/log.c)

# libucs has its own copy of the code that reads ucx.conf, so that it agrees with libucp on that.
file(GLOB ucs_sources CONFIGURE_DEPENDS ucs/*.c ../base/settings/*.c)
add_companion(ucs ${ucs_sources} ../base/status.c ${reporting})
# Its functions have UCX's parameters, whether or not they need them.
target_compile_options(ucs PRIVATE -Wno-unused-parameter -ffunction-sections -fdata-sections)
target_link_options(ucs PRIVATE LINKER:--gc-sections)
# UCC's UCP transport calls pow() without linking libm, and counts on libucs to bring it.
target_link_libraries(ucs PRIVATE -Wl,--push-state,--no-as-needed m -Wl,--pop-state)

add_companion(uct uct.c ${reporting})
add_companion(ucm ucm.c)
add_companion(ucs_signal ucs_signal.c)
