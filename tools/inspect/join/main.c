/* ferrule-join is `ferrule inspect` with a json_read() that works, and takes the same words. */
#include "commands.h"

int main(int argc, char **argv)
{
    return finish_output(inspect_main(argc, argv));
}
