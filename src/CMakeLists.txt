file(GLOB engine_sources CONFIGURE_DEPENDS
     base/*.c base/*/*.c mem/*.c transport/*.c transport/*/*.c
     channel/*.c worker/*.c proto/*.c api/*.c bootstrap/*.c)

add_library(ucp SHARED ${engine_sources})
add_library(Ferrule::ucp ALIAS ucp)
set_target_properties(ucp PROPERTIES SOVERSION 0 C_VISIBILITY_PRESET hidden)
target_include_directories(ucp
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${FERRULE_INCLUDEDIR}>)
target_compile_definitions(ucp PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
# Intrusive lists reach one link field through several container types. Under strict aliasing,
# gcc 12 takes a list's head to be unchanged by a store through a neighbour, and loses entries.
target_compile_options(ucp PRIVATE -fno-strict-aliasing -fno-plt)
target_link_libraries(ucp PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Intel's processors from Skylake to Cascade Lake decode a jump afresh every time if it crosses 32
# bytes. Padding is worth a tenth of the message rate there, and costs only a little size elsewhere.
include(CheckCCompilerFlag)
set(pad_jumps -Wa,-mbranches-within-32B-boundaries)
check_c_compiler_flag(${pad_jumps} FERRULE_CAN_PAD_JUMPS)
if(FERRULE_CAN_PAD_JUMPS)
  target_compile_options(ucp PRIVATE ${pad_jumps})
endif()

# -Bsymbolic keeps the engine's calls to itself away from any other UCX in the process.
target_link_options(ucp PRIVATE LINKER:-z,now,-z,relro,-z,nodelete,-Bsymbolic,--as-needed)
if(NOT FERRULE_SANITIZE) # clang leaves a sanitizer's symbols for the program to supply
  target_link_options(ucp PRIVATE LINKER:-z,defs)
endif()

# Link-time optimisation lets the hot paths cross files, so that each file can keep to one job.
if(NOT FERRULE_SANITIZE)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT have_lto LANGUAGES C)
  set_target_properties(ucp PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${have_lto})
endif()

install(TARGETS ucp EXPORT Ferrule LIBRARY DESTINATION ${FERRULE_LIBDIR} ${FERRULE_NAMELINK})
