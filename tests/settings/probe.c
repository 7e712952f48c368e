/*
 * Reads a configuration as any program would, and prints it.
 *
 *     probe PREFIX FILE PRINT_FLAGS [NAME VALUE]...
 *
 * Each pair goes to ucp_config_modify(), except that a name starting with $ sets that variable and
 * reads afresh. The exit status is the last UCS error, negated.
 */
#include <stdlib.h>
#include <ucp/api/ucp.h>

int main(int argc, char **argv)
{
    if (argc < 4)
        return EXIT_FAILURE;
    const char *prefix = argv[1][0] ? argv[1] : NULL, *file = argv[2][0] ? argv[2] : NULL;

    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(prefix, file, &config);
    if (status != UCS_OK)
        return -status;

    ucs_status_t last_error = UCS_OK;
    for (int i = 4; i + 1 < argc; i += 2) {
        if (argv[i][0] == '$') {
            setenv(argv[i] + 1, argv[i + 1], 1);
            ucp_config_release(config);
            if ((status = ucp_config_read(prefix, file, &config)) != UCS_OK)
                return -status;
        } else if ((status = ucp_config_modify(config, argv[i], argv[i + 1])) != UCS_OK) {
            last_error = status;
        }
    }
    ucp_config_print(config, stdout, NULL, (ucs_config_print_flags_t)strtol(argv[3], NULL, 10));
    ucp_config_release(config);
    return -last_error;
}
