# `cpack -G DEB`. The package shares no path with Debian's UCX and declares no shared library, so
# the two install side by side, and no other package comes to depend on this one by accident.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME ferrule)
set(CPACK_PACKAGE_CONTACT "The Ferrule project")
set(CPACK_PACKAGE_DESCRIPTION
    "Runs unmodified UCX programs, such as Open MPI, MPICH and Dask, under `ferrule run`.")
set(CPACK_PACKAGING_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)

execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE libc ERROR_QUIET)
string(REGEX MATCH "[0-9]+\\.[0-9]+" libc "${libc}")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${libc})")
if(TARGET doctor)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
      "libelf1 | libelf1t64, libminizip1 | libminizip1t64, libjansson4")
elseif(TARGET join)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libjansson4)
endif()
# Only modules need these, and a module that cannot load stops nothing.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfabric1, libpmix2 | libpmix2t64")
include(CPack)
