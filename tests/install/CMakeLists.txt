add_test(NAME install
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_install.py)
set_property(TEST install PROPERTY TIMEOUT 300)
set_property(TEST install PROPERTY ENVIRONMENT
  "BUILD_DIR=${PROJECT_BINARY_DIR}" "CMAKE=${CMAKE_COMMAND}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
  "CC=${CMAKE_C_COMPILER}" "SANITIZE=${FERRULE_SANITIZE}" "VERSION=${PROJECT_VERSION}")

# The test builds the clients itself. This target only tells clang-tidy how to read them.
add_library(install_client OBJECT EXCLUDE_FROM_ALL client/client.c client/devices.c)
target_link_libraries(install_client PRIVATE ucp)
