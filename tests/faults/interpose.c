#include "interpose.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <link.h>
#include <malloc.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <unistd.h>

bool (*should_fail)(const char *function);
struct holdings held;

static bool fails(const char *function, int error)
{
    if (!should_fail || !should_fail(function))
        return false;
    errno = error;
    return true;
}

/* Each has the error that it gives when resources are short, or else in a sandbox. */
/* clang-format off */
#define PLAIN_CALLS(X)                                                                             \
    X(accept4, EMFILE, (int a, struct sockaddr *b, socklen_t *c, int d), (a, b, c, d))             \
    X(bind, ENOMEM, (int a, const struct sockaddr *b, socklen_t c), (a, b, c))                     \
    X(chmod, EPERM, (const char *a, mode_t b), (a, b))                                             \
    X(connect, ENOBUFS, (int a, const struct sockaddr *b, socklen_t c), (a, b, c))                 \
    X(epoll_create1, EMFILE, (int a), (a))                                                         \
    X(epoll_wait, EINTR, (int a, struct epoll_event *b, int c, int d), (a, b, c, d))               \
    X(eventfd, EMFILE, (unsigned a, int b), (a, b))                                                \
    X(fallocate, EOPNOTSUPP, (int a, int b, off_t c, off_t d), (a, b, c, d))                       \
    X(fcntl, EPERM, (int a, int b, long c), (a, b, c))                                             \
    X(fstat, ENOMEM, (int a, struct stat *b), (a, b))                                              \
    X(ftruncate, ENOSPC, (int a, off_t b), (a, b))                                                 \
    X(gethostname, EPERM, (char *a, size_t b), (a, b))                                             \
    X(getpeername, ENOBUFS, (int a, struct sockaddr *b, socklen_t *c), (a, b, c))                  \
    X(getrandom, ENOSYS, (void *a, size_t b, unsigned c), (a, b, c))                               \
    X(getrlimit, EPERM, (int a, struct rlimit *b), (a, b))                                         \
    X(getsockname, ENOBUFS, (int a, struct sockaddr *b, socklen_t *c), (a, b, c))                  \
    X(getsockopt, ENOPROTOOPT, (int a, int b, int c, void *d, socklen_t *e), (a, b, c, d, e))      \
    X(ioctl, ENOTTY, (int a, unsigned long b, void *c), (a, b, c))                                 \
    X(listen, ENOMEM, (int a, int b), (a, b))                                                      \
    X(madvise, ENOMEM, (void *a, size_t b, int c), (a, b, c))                                      \
    X(memfd_create, EMFILE, (const char *a, unsigned b), (a, b))                                   \
    X(mprotect, ENOMEM, (void *a, size_t b, int c), (a, b, c))                                     \
    X(munlock, ENOMEM, (const void *a, size_t b), (a, b))                                          \
    X(open, EMFILE, (const char *a, int b, mode_t c), (a, b, c))                                   \
    X(poll, ENOMEM, (struct pollfd *a, nfds_t b, int c), (a, b, c))                                \
    X(process_vm_readv, ENOMEM, COPY_PARAMETERS, (a, b, c, d, e, f))                               \
    X(process_vm_writev, ENOMEM, COPY_PARAMETERS, (a, b, c, d, e, f))                              \
    X(pwrite, ENOSPC, (int a, const void *b, size_t c, off_t d), (a, b, c, d))                     \
    X(read, EIO, (int a, void *b, size_t c), (a, b, c))                                            \
    X(readlink, ENOENT, (const char *a, char *b, size_t c), (a, b, c))                             \
    X(recv, ENOMEM, (int a, void *b, size_t c, int d), (a, b, c, d))                               \
    X(recvmsg, ENOMEM, (int a, struct msghdr *b, int c), (a, b, c))                                \
    X(send, ENOBUFS, (int a, const void *b, size_t c, int d), (a, b, c, d))                        \
    X(sendmsg, ENOBUFS, (int a, const struct msghdr *b, int c), (a, b, c))                         \
    X(setsockopt, ENOMEM, (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e))      \
    X(shutdown, ENOTCONN, (int a, int b), (a, b))                                                  \
    X(socket, EMFILE, (int a, int b, int c), (a, b, c))                                            \
    X(stat, ENOMEM, (const char *a, struct stat *b), (a, b))                                       \
    X(syscall, EMFILE, (long a, long b, long c, long d), (a, b, c, d))                             \
    X(timerfd_create, EMFILE, (int a, int b), (a, b))                                              \
    X(unlink, EROFS, (const char *a), (a))                                                         \
    X(write, ENOSPC, (int a, const void *b, size_t c), (a, b, c))

#define ALLOCATORS(X)                                                                              \
    X(aligned_alloc, ENOMEM, (size_t a, size_t b), (a, b))                                         \
    X(calloc, ENOMEM, (size_t a, size_t b), (a, b))                                                \
    X(malloc, ENOMEM, (size_t a), (a))                                                             \
    X(strdup, ENOMEM, (const char *a), (a))                                                        \
    X(strndup, ENOMEM, (const char *a, size_t b), (a, b))

#define COPY_PARAMETERS                                                                            \
    (pid_t a, const struct iovec *b, size_t c, const struct iovec *d, size_t e, unsigned long f)
/* clang-format on */

static void *account(void *block, int sign)
{
    held.blocks += block ? sign : 0;
    held.bytes += sign * (long)malloc_usable_size(block);
    return block;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own. */
#define DEFINE_PLAIN(name, error, parameters, arguments)  \
    static long hook_##name parameters                    \
    {                                                     \
        return fails(#name, error) ? -1 : name arguments; \
    }
#define DEFINE_ALLOCATOR(name, error, parameters, arguments)            \
    static void *hook_##name parameters                                 \
    {                                                                   \
        return fails(#name, error) ? NULL : account(name arguments, 1); \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

PLAIN_CALLS(DEFINE_PLAIN)
ALLOCATORS(DEFINE_ALLOCATOR)

static void *hook_realloc(void *block, size_t size)
{
    return fails("realloc", ENOMEM) ? NULL : account(realloc(account(block, -1), size), 1);
}

static void hook_free(void *block)
{
    free(account(block, -1));
}

static int hook_getifaddrs(struct ifaddrs **list)
{
    int result = fails("getifaddrs", EMFILE) ? -1 : getifaddrs(list);
    held.blocks += result == 0;
    return result;
}

static void hook_freeifaddrs(struct ifaddrs *list)
{
    held.blocks--;
    freeifaddrs(list);
}

static int hook_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                            struct addrinfo **list)
{
    int result = fails("getaddrinfo", ENOMEM) ? EAI_MEMORY : getaddrinfo(host, port, hints, list);
    held.blocks += result == 0;
    return result;
}

static void hook_freeaddrinfo(struct addrinfo *list)
{
    held.blocks--;
    freeaddrinfo(list);
}

static int hook_getnameinfo(const struct sockaddr *a, socklen_t b, char *c, socklen_t d, char *e,
                            socklen_t f, int g)
{
    return fails("getnameinfo", ENOMEM) ? EAI_MEMORY : getnameinfo(a, b, c, d, e, f, g);
}

/* The kernel needs memory only to add a descriptor. */
static int hook_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
    if (operation == EPOLL_CTL_ADD && fails("epoll_ctl", ENOSPC))
        return -1;
    return epoll_ctl(epoll, operation, fd, event);
}

static long whole_pages(size_t length)
{
    long page = sysconf(_SC_PAGESIZE);
    return ((long)length + page - 1) / page * page;
}

static void *hook_mmap(void *address, size_t length, int prot, int flags, int fd, off_t offset)
{
    void *memory =
        fails("mmap", ENOMEM) ? MAP_FAILED : mmap(address, length, prot, flags, fd, offset);
    if (memory != MAP_FAILED && !(flags & MAP_FIXED))
        held.mapped_bytes += whole_pages(length);
    return memory;
}

static int hook_munmap(void *address, size_t length)
{
    held.mapped_bytes -= whole_pages(length);
    return munmap(address, length);
}

#define HOOK(name) {#name, (void (*)(void))hook_##name},
#define LIST(name, error, parameters, arguments) HOOK(name)

const hook hooks[] = {PLAIN_CALLS(LIST) ALLOCATORS(LIST) HOOK(epoll_ctl) HOOK(getifaddrs) HOOK(mmap)
                          HOOK(realloc) HOOK(getaddrinfo) HOOK(getnameinfo)};
const size_t hook_count = sizeof hooks / sizeof *hooks;

static const hook releases[] = {HOOK(free) HOOK(freeaddrinfo) HOOK(freeifaddrs) HOOK(munmap)};

/* The import table */

static const struct link_map *find_engine(void)
{
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next) {
        if (strstr(library->l_name, "/libucp.so"))
            return library;
    }
    fprintf(stderr, "libucp is not loaded\n");
    abort();
}

static uintptr_t dynamic_entry(const struct link_map *library, long tag)
{
    const ElfW(Dyn) *entry = library->l_ld;
    while (entry->d_tag != tag && entry->d_tag != DT_NULL)
        entry++;
    return entry->d_un.d_ptr;
}

void visit_imports(void (*visit)(const char *name, void (**entry)(void)))
{
    static const long tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    const struct link_map *engine = find_engine();
    const Elf64_Sym *symbols = (const void *)dynamic_entry(engine, DT_SYMTAB);
    const char *names = (const char *)dynamic_entry(engine, DT_STRTAB);
    for (size_t t = 0; t < sizeof tables / sizeof *tables; t++) {
        const Elf64_Rela *table = (const void *)dynamic_entry(engine, tables[t][0]);
        for (size_t i = 0; i < dynamic_entry(engine, tables[t][1]) / sizeof *table; i++) {
            const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(table[i].r_info)];
            if (symbol->st_name && symbol->st_shndx == SHN_UNDEF)
                visit(names + symbol->st_name, (void *)(engine->l_addr + table[i].r_offset));
        }
    }
}

static void redirect_to(const hook *list, size_t count, const char *name, void (**entry)(void))
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(list[i].name, name) != 0)
            continue;
        uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
        mprotect((void *)((uintptr_t)entry / page * page), page, PROT_READ | PROT_WRITE);
        *entry = list[i].replacement;
    }
}

static void redirect(const char *name, void (**entry)(void))
{
    redirect_to(hooks, hook_count, name, entry);
    redirect_to(releases, sizeof releases / sizeof *releases, name, entry);
}

void interpose(void)
{
    visit_imports(redirect);
}
