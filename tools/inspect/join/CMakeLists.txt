if(NOT (JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY))
  message(STATUS "Leaving out `ferrule inspect FILE`: it needs Jansson (libjansson-dev)")
  return()
endif()

add_executable(join document.c json_read.c main.c streams.c)
target_include_directories(join SYSTEM PRIVATE ${JANSSON_INCLUDE_DIR})
target_link_libraries(join PRIVATE inspection ${JANSSON_LIBRARY})
install_helper(join)
