/* What each spelling of a value means. */
#include "base/settings/settings.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/socket.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define SECOND 1000000000ULL

typedef struct {
    const char *text;
    uint64_t value;
} example;

static fr_settings settings;

static int read_settings(void **state)
{
    (void)state;
    return fr_settings_read(&settings, NULL, NULL) != UCS_OK ||
           fr_settings_modify(&settings, "LOG_LEVEL", "fatal") != UCS_OK;
}

static int release_settings(void **state)
{
    (void)state;
    fr_settings_release(&settings);
    return 0;
}

static void set(const char *name, const char *text)
{
    if (fr_settings_modify(&settings, name, text) != UCS_OK)
        fail_msg("%s refused '%s'", name, text);
}

static void assert_refused(const char *name, const char *const *texts)
{
    for (; *texts; texts++) {
        if (fr_settings_modify(&settings, name, *texts) != UCS_ERR_INVALID_PARAM)
            fail_msg("%s accepted '%s'", name, *texts);
    }
}

#define ASSERT_REFUSED(name, ...) assert_refused(name, (const char *const[]){__VA_ARGS__, NULL})

static void sizes(void **state)
{
    (void)state;
    static const example examples[] = {{"0", 0},           {"17b", 17},
                                       {"8k", 8192},       {" '8 KB' ", 8192},
                                       {"3MiB", 3 << 20},  {"5G", 5ULL << 30},
                                       {"2t", 2ULL << 40}, {"INF", FR_INF},
                                       {"", 32 << 20},     {"99999999999T", FR_INF}};
    for (size_t i = 0; i < COUNT(examples); i++) {
        set("FERRULE_UNEXPECTED_BUDGET", examples[i].text);
        assert_int_equal(settings.unexpected_budget, examples[i].value);
    }
    ASSERT_REFUSED("FERRULE_UNEXPECTED_BUDGET", "auto", "-1", "K", "8KK", "1.5M", "8,192", "8 192");
}

static void sizes_as_ucx_reads_them(void **state)
{
    (void)state;
    static const example examples[] = {{"", 256 << 10},   {"inf", FR_INF}, {"auto", FR_AUTO},
                                       {"-1", FR_INF},    {"-2", FR_AUTO}, {"-1k", FR_INF},
                                       {"-0", 0},         {"+8k", 8192},   {"2G", 2ULL << 30},
                                       {"8KBytes", 8192}, {"8bb", 8},      {"010", 10}};
    for (size_t i = 0; i < COUNT(examples); i++) {
        set("RNDV_SEND_NBR_THRESH", examples[i].text);
        assert_int_equal(settings.rndv_send_nbr_thresh, examples[i].value);
    }
    ASSERT_REFUSED("RNDV_SEND_NBR_THRESH", "-", "K", "8KK", "1.5M", "1P", "8 192");
    set("TCP_SNDBUF", "inf");
    assert_int_equal(settings.tcp_sndbuf, FR_INF);
    set("TCP_RCVBUF", "2G");
    assert_int_equal(settings.tcp_rcvbuf, 2ULL << 30);
}

static void thresholds(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        fr_by_distance value;
    } examples[] = {{"1K", {1024, 1024}},
                    {"Auto", {FR_AUTO, FR_AUTO}},
                    {"inter: inf, INTRA:2", {2, FR_INF}},
                    {"intra:4", {4, FR_AUTO}},
                    {"inter:4,9", {9, 4}},
                    {"-1", {FR_INF, FR_INF}},
                    {"intra:1,,inter:-1", {1, FR_INF}},
                    {"8,192", {192, 192}},
                    {"intra:1:2,3", {1, 3}}};
    for (size_t i = 0; i < COUNT(examples); i++) {
        set("RNDV_THRESH", examples[i].text);
        assert_memory_equal(&settings.rndv_thresh, &examples[i].value, sizeof(fr_by_distance));
    }
    ASSERT_REFUSED("RNDV_THRESH", "8,big", "near:1", "intra:", ",");
}

static void times(void **state)
{
    (void)state;
    static const example examples[] = {{"2", 2 * SECOND},
                                       {"0.25s", SECOND / 4},
                                       {"1.5 MS", 1500000},
                                       {"20000000.00us", 20 * SECOND},
                                       {"7ns", 7},
                                       {"2m", 120 * SECOND},
                                       {"1e-3", 1000000},
                                       {".5", SECOND / 2},
                                       {"inf", FR_INF},
                                       {"0", FR_INF},
                                       {"auto", 20 * SECOND},
                                       {"-1", FR_INF},
                                       {"+5s", 5 * SECOND},
                                       {"0x10", 16 * SECOND},
                                       {"5msec", 5000000},
                                       {"5usec", 5000},
                                       {"5es", 5 * SECOND},
                                       {"1e400", FR_INF}};
    for (size_t i = 0; i < COUNT(examples); i++) {
        set("KEEPALIVE_INTERVAL", examples[i].text);
        assert_int_equal(settings.keepalive_interval, examples[i].value);
    }
    set("FERRULE_LINGER", "0");
    assert_int_equal(settings.linger, 0);
    ASSERT_REFUSED("FERRULE_LINGER", "-1s", "s", ".", "1e", "1,5", "1 fortnight", "nan");
    ASSERT_REFUSED("KEEPALIVE_INTERVAL", "s", "often", "1,5", "1 fortnight");
}

static void transports(void **state)
{
    (void)state;
    enum {
        SELF = FR_TLS_SELF,
        SHM = FR_TLS_SHM,
        CMA = FR_TLS_CMA,
        TCP = FR_TLS_TCP,
        FABRIC = FR_TLS_FABRIC,
        CUDA = FR_TLS_CUDA,
        MODULES = FABRIC | CUDA | FR_TLS_CUDA_IPC,
        ALL = SELF | SHM | CMA | TCP | MODULES,
    };
    static const example examples[] = {{"all", ALL},
                                       {"sm", SHM | CMA},
                                       {"TCP, Self", TCP | SELF},
                                       {"sysv", SHM},
                                       {"mm,knem", SHM | CMA},
                                       {"rc_x,cuda_copy,\\tcp", FABRIC | CUDA | TCP},
                                       {"self,tcp:aux", SELF},
                                       {"^sysv,xpmem,knem", ALL},
                                       {"^posix", ALL},
                                       {"^posix,xpmem", ALL},
                                       {"^posix,cma", ALL & ~CMA},
                                       {"^posix,sysv", ALL & ~SHM},
                                       {"^mm", ALL & ~SHM},
                                       {"^rc,dc", ALL},
                                       {"^rc_x,ud,dc", ALL},
                                       {"^rc,ud,dc", ALL & ~FABRIC},
                                       {"^rc_verbs,rc_mlx5,ud_v,ud_x,dc_mlx5", ALL & ~FABRIC},
                                       {"^all", ALL},
                                       {"^", ALL},
                                       {",", 0},
                                       {"tcp,^sm,self", TCP | SELF},
                                       {"sm,^cma", SHM},
                                       {"tcp:fast,self", SELF},
                                       {"^cma", ALL & ~CMA},
                                       {"^tcp,sm", SELF | MODULES},
                                       {"^ tcp, ^self", SHM | CMA | MODULES}};
    for (size_t i = 0; i < COUNT(examples); i++) {
        set("TLS", examples[i].text);
        assert_int_equal(settings.transports, examples[i].value);
    }
}

static void rails(void **state)
{
    (void)state;
    static const example examples[] = {{"0", 1}, {"1", 1},   {" '2' ", 2}, {"64", 8},
                                       {"", 8},  {"INF", 8}, {"auto", 8}};
    for (size_t i = 0; i < COUNT(examples); i++) {
        set("MAX_RNDV_RAILS", examples[i].text);
        set("MAX_RMA_RAILS", examples[i].text);
        assert_int_equal(settings.rndv_rails, examples[i].value);
        assert_int_equal(settings.rma_rails, examples[i].value);
    }
    ASSERT_REFUSED("MAX_RMA_RAILS", "two", "1.5", "1,2");
}

static void tcp_options(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        fr_port_range value;
    } ranges[] = {{"5000 - 5010", {5000, 5010}},
                  {"65535", {65535, 65535}},
                  {"+5", {5, 5}},
                  {"9-1", {1, 9}},
                  {"1-2-3", {1, 2}},
                  {"5000,6000", {5000, 5000}},
                  {"5000-70000", {5000, 65535}},
                  {"65536", {0, 0}},
                  {"5000-0", {0, 0}}};
    for (size_t i = 0; i < COUNT(ranges); i++) {
        set("TCP_PORT_RANGE", ranges[i].text);
        assert_memory_equal(&settings.tcp_port_range, &ranges[i].value, sizeof(fr_port_range));
    }
    ASSERT_REFUSED("TCP_PORT_RANGE", "1-", "-1", "any");

    set("TCP_AF_PRIO", "inet6,inet6,inet");
    assert_true(settings.tcp_families[0] == AF_INET6 && settings.tcp_families[1] == AF_INET);
    set("TCP_AF_PRIO", "INET");
    assert_true(settings.tcp_families[0] == AF_INET && settings.tcp_families[1] == AF_UNSPEC);
    set("TCP_AF_PRIO", "unix,inet6");
    assert_true(settings.tcp_families[0] == AF_INET6 && settings.tcp_families[1] == AF_UNSPEC);

    set("TCP_NODELAY", "False");
    assert_false(settings.tcp_nodelay);
    set("TCP_NODELAY", "ON");
    assert_true(settings.tcp_nodelay);
}

static void device_lists(void **state)
{
    (void)state;
    static const struct {
        const char *list, *device;
        bool allowed;
    } examples[] = {{"all", "lo", true},
                    {"eth0, lo", "lo", true},
                    {"eth0", "eth01", false},
                    {"eth0:1", "eth0", true},
                    {"ib[2-11]", "ib10", true},
                    {"ib[2-11]", "ib1", false},
                    {"ib[2-11]", "ib12", false},
                    {"EN*[0-3]f[10-12]", "enp9s2f11", true},
                    {"en*[0-3]f[10-12]", "enp9s2f1", false},
                    {"eth?", "eth7", true},
                    {"eth[x]", "eth[x]", true},
                    {"en*f0", "enp1f0f0", true},
                    {"^docker0,lo", "lo", false},
                    {"^docker*", "eth0", true},
                    {"", "lo", false},
                    {"^", "lo", true},
                    {"^all", "lo", true},
                    {"lo,^eth0", "lo", true},
                    {"lo,^eth0", "eth0", false},
                    {"eth*,^eth1", "eth1", false}};
    for (size_t i = 0; i < COUNT(examples); i++) {
        const char *list = examples[i].list, *device = examples[i].device;
        assert_int_equal(fr_settings_allow_device(list, device), examples[i].allowed);
    }
}

static void a_copy_outlives_its_original(void **state)
{
    (void)state;
    set("NET_DEVICES", "eth7");
    fr_settings copy;
    assert_int_equal(fr_settings_copy(&copy, &settings), UCS_OK);
    fr_settings_release(&settings);
    assert_string_equal(copy.net_devices, "eth7");
    assert_string_equal(fr_settings_text(&copy, "NET_DEVICES"), "eth7");
    fr_settings_release(&copy);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, read_settings, release_settings)

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(sizes),
                                       TEST(sizes_as_ucx_reads_them),
                                       TEST(thresholds),
                                       TEST(times),
                                       TEST(transports),
                                       TEST(rails),
                                       TEST(tcp_options),
                                       TEST(device_lists),
                                       TEST(a_copy_outlives_its_original)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
