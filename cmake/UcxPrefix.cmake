# The folder to give to a configure script as --with-ucx=DIR. A wheel cannot hold symbolic links,
# so the headers are copies, and the libraries are scripts that lead the linker to the real ones.
set(ucx_prefix ${PROJECT_BINARY_DIR}/${FERRULE_UCX_PREFIX})
file(MAKE_DIRECTORY ${ucx_prefix}/lib)

file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${ucx_prefix}/include SYMBOLIC)
install(DIRECTORY include/ DESTINATION ${FERRULE_UCX_PREFIX}/include FILES_MATCHING PATTERN "*.h")

foreach(library ucp ucs uct ucm ucs_signal)
  set(inputs ../../lib${library}.so.0)
  # UCX's libucp brings the others with it. MPICH counts on that, and calls UCT without -luct.
  if(library STREQUAL ucp)
    string(APPEND inputs " AS_NEEDED(../../libuct.so.0 ../../libucs.so.0 ../../libucm.so.0)")
  endif()
  file(WRITE ${ucx_prefix}/lib/lib${library}.so "/* A script for the linker. */\nINPUT(${inputs})\n")
  install(FILES ${ucx_prefix}/lib/lib${library}.so DESTINATION ${FERRULE_UCX_PREFIX}/lib)

  # These serve a run path or an LD_LIBRARY_PATH that names DIR/lib.
  if(NOT SKBUILD)
    file(CREATE_LINK ../../lib${library}.so.0 ${ucx_prefix}/lib/lib${library}.so.0 SYMBOLIC)
    install(FILES ${ucx_prefix}/lib/lib${library}.so.0 DESTINATION ${FERRULE_UCX_PREFIX}/lib)
  endif()
endforeach()

# Open MPI 5 reads this, and so gets a run path.
install_pkg_config(ucx ${level}.0 "-lucp -luct -lucs -lucm" ${FERRULE_UCX_PREFIX}/lib/pkgconfig)
