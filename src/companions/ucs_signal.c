/*
 * UCX's libucs_signal guards the signal handlers that UCX installs. Ferrule installs none, so its
 * copy is empty and only claims the name, which packages such as libucx open.
 */
typedef int a_file_must_declare_something;
