# Each example is one file, and must print what expected/ holds: by default, and over TCP alone.
foreach(name tags active_messages rma sleeping_server ring)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE ucp)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})

  foreach(transports all tcp)
    add_test(NAME example_${name}_${transports}
             COMMAND sh -c [[output=$("$0") && echo "$output" | diff "$1" -]]
                     $<TARGET_FILE:example_${name}> ${CMAKE_CURRENT_SOURCE_DIR}/expected/${name}.txt)
    set_tests_properties(example_${name}_${transports} PROPERTIES TIMEOUT 60
      ENVIRONMENT "UCX_TLS=${transports};UCX_NET_DEVICES=lo")
  endforeach()
endforeach()
