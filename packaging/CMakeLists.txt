install(FILES ferrule.bash DESTINATION share/bash-completion/completions RENAME ferrule)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/ferrule RENAME copyright)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md
        DESTINATION share/doc/ferrule)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
        DESTINATION share/doc/ferrule)

# The manual pages are made from the command's own help, so the two cannot disagree.
find_program(AWK awk)
if(NOT AWK OR (CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR))
  message(STATUS "Leaving out the manual pages: making them needs awk, and to run the command")
  return()
endif()

set(folder ${CMAKE_CURRENT_BINARY_DIR}/man1)
add_custom_command(OUTPUT ${folder}/ferrule.1
  COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/manual.sh ${folder}
          ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:ferrule>
  DEPENDS ferrule manual.sh manual.awk VERBATIM)
add_custom_target(manual ALL DEPENDS ${folder}/ferrule.1)
install(DIRECTORY ${folder} DESTINATION share/man)
