/* Any settings, from the environment, from a file, or through ucp_config_modify(). */
#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/settings/table.h"
#include "input.h"

typedef enum {
    FROM_ENVIRONMENT, /* a variable on each line */
    FROM_FILE,
    FROM_CALLS, /* NAME=value on each line */
    SOURCES,
} source;

enum {
    MOST_LINES = 16
};

/* Each has an allocation of its own, so that the sanitizer sees a read past its end. */
static void split_lines(input in, char *lines[MOST_LINES + 1])
{
    for (int count = 0; in.left && count < MOST_LINES; count++) {
        const uint8_t *end = memchr(in.at, '\n', in.left);
        input line = take_part(&in, end ? (size_t)(end - in.at) : in.left);
        take_byte(&in);
        lines[count] = strndup((const char *)line.at, line.left);
    }
}

static ucs_status_t read_config(char **variables, const char *path, ucp_config_t **config)
{
    char **real = environ;
    environ = variables;
    ucs_status_t status = ucp_config_read("APP", path, config);
    environ = real;
    return status;
}

static ucs_status_t read_file(input text, ucp_config_t **config)
{
    int fd = memfd_create("ucx.conf", 0);
    require(write(fd, text.at, text.left) == (ssize_t)text.left);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    ucs_status_t status = read_config((char *[]){NULL}, path, config);
    close(fd);
    return status;
}

static char *print(const ucp_config_t *config, ucs_config_print_flags_t flags)
{
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    ucp_config_print(config, stream, "fuzzed", flags);
    fclose(stream);
    return text;
}

/* A refused change must leave everything as it was. */
static void modify(ucp_config_t *config, char *line)
{
    char *value = strchrnul(line, '=');
    if (*value)
        *value++ = '\0';
    char *before = print(config, UCS_CONFIG_PRINT_CONFIG);
    ucs_status_t status = ucp_config_modify(config, line, value);
    char *after = print(config, UCS_CONFIG_PRINT_CONFIG);
    require(status == UCS_OK || strcmp(before, after) == 0);
    free(before);
    free(after);
}

/* No worker is made, since that would create a socket in whatever folder the input names. */
static void use(const ucp_config_t *config)
{
    free(print(config, UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC |
                           UCS_CONFIG_PRINT_COMMENT_DEFAULT));
    ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    if (ucp_init(&params, config, &context) == UCS_OK)
        ucp_cleanup(context);
}

void try_input(input *in)
{
    source from = take_byte(in) % SOURCES;
    static char *lines[MOST_LINES + 1];
    memset(lines, 0, sizeof lines);
    split_lines(*in, lines);

    /* These would have the engine open a file of the input's choosing. */
    for (char **line = lines; from == FROM_ENVIRONMENT && *line; line++) {
        if (strncmp(*line, "HOME=", 5) == 0 || strncmp(*line, "UCX_CONFIG_DIR=", 15) == 0)
            **line = '_';
    }
    ucp_config_t *config;
    ucs_status_t status =
        from == FROM_FILE
            ? read_file(*in, &config)
            : read_config(from == FROM_CALLS ? (char *[]){NULL} : lines, NULL, &config);
    if (status == UCS_OK) {
        for (char **line = lines; from == FROM_CALLS && *line; line++)
            modify(config, *line);
        use(config);
        ucp_config_release(config);
    }
    for (char **line = lines; *line; line++)
        free(*line);
}

static void seed_text(source from, const char *text)
{
    seed_add_byte(from);
    seed_add(text, strlen(text));
    seed_end();
}

static void seed_assignment(const char *assignment)
{
    seed_text(FROM_ENVIRONMENT, assignment);
    seed_text(FROM_FILE, assignment);
    seed_text(FROM_CALLS, assignment + (strncmp(assignment, "UCX_", 4) == 0 ? 4 : 0));
}

void write_seeds(void)
{
    static const char *const assignments[] = {"UCX_TLS=^rc,\\ud:aux,sm",
                                              "UCX_TLS=tcp,self,posix,cma",
                                              "UCX_NET_DEVICES=l[a-z]*,eth?:1",
                                              "UCX_NET_DEVICES=^ib[0-12],mlx5_0:1",
                                              "UCX_RNDV_THRESH=intra:1.5k,inter:inf",
                                              "UCX_TCP_PORT_RANGE=5000-0x2000",
                                              "UCX_KEEPALIVE_INTERVAL=2.5e3ms",
                                              "UCX_TSL=tcp",
                                              "UCX_IB_GID_INDEX=3",
                                              "APP_UCX_TLS=\"self\""};
    for (size_t i = 0; i < fr_count_of(assignments); i++)
        seed_assignment(assignments[i]);
    for (size_t row = 0; row < fr_setting_count; row++) {
        char line[128];
        snprintf(line, sizeof line, "%s=%s", fr_setting_table[row].name,
                 fr_setting_table[row].default_text);
        seed_assignment(line);
    }
    seed_text(FROM_FILE, "\xef\xbb\xbf[a]\r\nCPU vendor=[A-Z]*\nCPU model=*\nProduct name=*\n"
                         "export UCX_TLS: 'tcp' # why\n; note\n");
    seed_text(FROM_FILE, "CPU vendor=\u2018*\u2019\nUCX_TLS=\u201csm\u201d\u00a0\n");
}
