find_path(ELF_INCLUDE_DIR gelf.h)
find_library(ELF_LIBRARY elf)
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h)
find_library(MINIZIP_LIBRARY minizip)
find_path(ZLIB_INCLUDE_DIR zlib.h)
find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(NOT (ELF_INCLUDE_DIR AND ELF_LIBRARY AND MINIZIP_INCLUDE_DIR AND MINIZIP_LIBRARY
        AND ZLIB_INCLUDE_DIR AND JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY))
  message(STATUS "Leaving out the doctor: it needs libelf, minizip and Jansson "
                 "(libelf-dev, libminizip-dev, libjansson-dev)")
  return()
endif()

add_library(doctor_libraries INTERFACE)
target_include_directories(doctor_libraries SYSTEM INTERFACE ${ELF_INCLUDE_DIR}
                           ${MINIZIP_INCLUDE_DIR} ${ZLIB_INCLUDE_DIR} ${JANSSON_INCLUDE_DIR})
target_link_libraries(doctor_libraries INTERFACE ${ELF_LIBRARY} ${MINIZIP_LIBRARY} ${JANSSON_LIBRARY})

file(GLOB doctor_sources CONFIGURE_DEPENDS *.c)
add_executable(doctor ${doctor_sources})
target_include_directories(doctor PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_compile_options(doctor PRIVATE -fno-strict-aliasing) # lists hold pointers of every type
target_link_libraries(doctor PRIVATE doctor_libraries)
set_target_properties(doctor PROPERTIES OUTPUT_NAME ferrule-doctor
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${FERRULE_LIBDIR}/libexec)
if(NOT FERRULE_PORTABLE)
  set_target_properties(doctor PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
add_dependencies(ferrule doctor)
install(TARGETS doctor RUNTIME DESTINATION ${FERRULE_LIBDIR}/libexec)
