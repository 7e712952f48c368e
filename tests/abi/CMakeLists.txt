add_test(NAME abi_checks COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_abi.py)
set(tests abi_checks)

find_path(UCX_INCLUDE_DIR uct/api/uct.h DOC "The headers of a real UCX, to compare Ferrule's with")
if(UCX_INCLUDE_DIR)
  add_test(NAME abi_against_ucx
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/compare.py ${UCX_INCLUDE_DIR})
  list(APPEND tests abi_against_ucx)
else()
  message(STATUS "Leaving out the comparison with UCX's headers: it needs them (run `make deps`)")
endif()

set_tests_properties(${tests} PROPERTIES ENVIRONMENT "CC=${CMAKE_C_COMPILER}" TIMEOUT 120)
