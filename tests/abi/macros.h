/*
 * The fixed part of compare.py's probe. What a macro with parameters or an inline function does
 * cannot be read from its declaration, so each is tried on values around its edges.
 */
#include <stdio.h>
#include <string.h>

static void fact(const char *name, const char *what, long long value)
{
    printf("%s\t%s\t%lld\n", name, what, value);
}

static void result(const char *expression, long long input, long long value)
{
    printf("%s\tresult for %lld\t%lld\n", expression, input, value);
}

#define TRY(input, expression) result(#expression, (long long)(input), (long long)(expression))

static void use_status_macros(void)
{
    for (intptr_t n = -130; n <= 130; n++) {
        TRY(n, UCS_PTR_IS_ERR((void *)n));
        TRY(n, UCS_PTR_IS_PTR((void *)n));
        TRY(n, UCS_PTR_STATUS((void *)n));
        TRY(n, UCS_PTR_RAW_STATUS((void *)n));
        TRY(n, UCS_STATUS_PTR((ucs_status_t)n));
        TRY(n, UCS_STATUS_IS_ERR(n));
        TRY(n, UCS_IS_ENDPOINT_ERROR(n));
    }
}

static void use_number_macros(void)
{
    for (int n = 0; n < 64; n++) {
        TRY(n, UCS_BIT(n));
        TRY(n, UCS_MASK(n));
        TRY(n, UCP_VERSION(n, 63 - n));
        TRY(n, ucp_dt_make_contig(UCS_BIT(n)));
        TRY(n, UCS_PTR_BYTE_OFFSET(UCS_BIT(8), n - 32));
        TRY(n, UCS_PTR_BYTE_DIFF(32, n));
    }
    TRY(0, ucp_dt_make_iov());
}

static void use_cpu_macros(void)
{
    ucs_cpu_set_t set;
    for (int cpu = 0; cpu <= UCS_CPU_SETSIZE + 31; cpu += 31) {
        memset(&set, 0xff, sizeof set);
        UCS_CPU_ZERO(&set);
        UCS_CPU_SET(cpu, &set);
        TRY(cpu, set.ucs_bits[UCS_CPUELT(cpu % UCS_CPU_SETSIZE)]);
        TRY(cpu, ucs_cpu_set_find_lcs(&set));
        TRY(cpu, ucs_cpu_is_set(cpu, &set));
        UCS_CPU_CLR(cpu, &set);
        TRY(-cpu - 1, ucs_cpu_is_set(cpu, &set));
    }
}

static void use_macros(void)
{
    use_status_macros();
    use_number_macros();
    use_cpu_macros();
}
