/* Uses UCT as MPICH does to list devices: beside UCP, and without naming libuct to the linker. */
#include <ferrule/ferrule.h>
#include <stdio.h>
#include <uct/api/uct.h>

int main(void)
{
    uct_component_h *components;
    unsigned count;
    if (uct_query_components(&components, &count) != UCS_OK)
        return 1;
    uct_release_component_list(components);
    printf("%u components\n%s\n", count, ferrule_library_path());
    return 0;
}
