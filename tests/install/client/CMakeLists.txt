# A user's project. PACKAGE is Ferrule or ucx, and WANTED is the version to ask for.
cmake_minimum_required(VERSION 3.18)
project(Client LANGUAGES C)

find_package(${PACKAGE} ${WANTED} REQUIRED)
add_executable(client client.c)
target_link_libraries(client PRIVATE ${PACKAGE}::ucp)
