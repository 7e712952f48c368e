find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(PMIX QUIET IMPORTED_TARGET pmix>=3)
endif()
if(NOT PMIX_FOUND)
  message(STATUS "Leaving out the pmix module: it needs pkg-config and PMIx 3 or later")
  return()
endif()

add_ferrule_module(pmix pmix.c)
target_link_libraries(module_pmix PRIVATE PkgConfig::PMIX)
# PMIx must match the launcher, so it is often installed with it, outside the loader's path.
set_target_properties(module_pmix PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
