/* The start of an MPI library that has neither of the binary interfaces that Ferrule knows. */
#include <stdio.h>

int MPI_Get_library_version(char *text, int *length);

int MPI_Get_library_version(char *text, int *length)
{
    *length = snprintf(text, 64, "Strange MPI 1.0");
    return 0;
}
