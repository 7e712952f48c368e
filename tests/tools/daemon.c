/* Closes the descriptors that it started with, as a daemon does, and then opens a library. */
#include <dlfcn.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    for (int fd = STDERR_FILENO + 1; fd < 100; fd++)
        close(fd);
    return argc != 2 || !dlopen(argv[1], RTLD_NOW);
}
