find_path(ELF_INCLUDE_DIR gelf.h)
find_library(ELF_LIBRARY elf)
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h)
find_library(MINIZIP_LIBRARY minizip)
find_path(ZLIB_INCLUDE_DIR zlib.h)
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
install_helper(doctor)
