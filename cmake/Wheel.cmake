# What differs in a wheel, whose package folder is the prefix. A wheel cannot hold symbolic links,
# and a copy of libucp under a second name could be loaded twice.
set(wheel_files ${PROJECT_BINARY_DIR}/wheel)

foreach(library ucp ucs uct ucm ucs_signal)
  file(WRITE ${wheel_files}/lib${library}.so
       "/* A script for the linker. */\nINPUT(lib${library}.so.0)\n")
  install(FILES ${wheel_files}/lib${library}.so DESTINATION ${FERRULE_LIBDIR})
endforeach()

function(install_tool_script name)
  file(WRITE ${wheel_files}/${name}
       "#!/bin/sh\nexec \"\${0%/*}/../../../bin/ferrule\" ${name} \"$@\"\n")
  install(PROGRAMS ${wheel_files}/${name} DESTINATION ${FERRULE_LIBDIR}/bin)
endfunction()
install_tool_script(ucx_info)
install_tool_script(ucx_perftest)

install(PROGRAMS python/ferrule.sh DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ferrule)
install(FILES python/ferrule.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
if(FERRULE_BUNDLED_LICENCES)
  install(DIRECTORY ${FERRULE_BUNDLED_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
endif()
