# The installed headers, and the files through which pkg-config and CMake find them. Each of those
# works out its paths from its own place, so the installed tree can be moved.
include(CMakePackageConfigHelpers)

install(DIRECTORY include/ DESTINATION ${FERRULE_INCLUDEDIR} FILES_MATCHING PATTERN "*.h")

set(generated ${PROJECT_BINARY_DIR}/package)

function(install_pkg_config name version libraries destination)
  file(RELATIVE_PATH to_prefix /prefix/${destination} /prefix)
  string(REGEX REPLACE "/$" "" to_prefix ${to_prefix})
  configure_file(cmake/package.pc.in ${generated}/${destination}/${name}.pc @ONLY)
  install(FILES ${generated}/${destination}/${name}.pc DESTINATION ${destination})
endfunction()

function(install_cmake_package name version compatibility destination)
  configure_package_config_file(cmake/${name}Config.cmake.in ${generated}/${name}Config.cmake
    INSTALL_DESTINATION ${destination} NO_SET_AND_CHECK_MACRO)
  write_basic_package_version_file(${generated}/${name}ConfigVersion.cmake
    VERSION ${version} COMPATIBILITY ${compatibility})
  install(FILES ${generated}/${name}Config.cmake ${generated}/${name}ConfigVersion.cmake
          DESTINATION ${destination})
endfunction()

set(package_dir lib/cmake/Ferrule)
install_pkg_config(ferrule ${PROJECT_VERSION} "-lucp -lucs" lib/pkgconfig)
install_cmake_package(Ferrule ${PROJECT_VERSION} SameMajorVersion ${package_dir})
install(EXPORT Ferrule NAMESPACE Ferrule:: FILE FerruleTargets.cmake DESTINATION ${package_dir})

# The same under UCX's names and version. These stay in the libraries' private folder, where a
# build finds them only if it is pointed there.
file(STRINGS include/ucp/api/ucp_version.h level REGEX "^#define UCP_API_(MAJOR|MINOR) ")
string(REGEX MATCHALL "[0-9]+" level "${level}")
list(JOIN level . level)

install_pkg_config(ucx ${level}.0 "-lucp -luct -lucs -lucm" ${FERRULE_LIBDIR}/pkgconfig)
install_pkg_config(ucx-uct ${level}.0 "-luct -lucs -lucm" ${FERRULE_LIBDIR}/pkgconfig)
install_pkg_config(ucx-ucs ${level}.0 "-lucs -lucm" ${FERRULE_LIBDIR}/pkgconfig)
install_cmake_package(ucx ${level}.0 AnyNewerVersion ${FERRULE_LIBDIR}/cmake)
