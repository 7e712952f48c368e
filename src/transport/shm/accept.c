/* A worker's listening Unix sockets, and turning their incoming connections into links. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/system.h"
#include "transport/shm/shm.h"

static fr_shm_listener *listener_of(const fr_incoming *incoming)
{
    return fr_container_of(incoming->queue, fr_shm_listener, queue);
}

static bool is_trusted(const fr_incoming *incoming)
{
    return fr_transports_trust(listener_of(incoming)->shm->transport.transports,
                               &incoming->greeting);
}

/*
 * Only peeks: if there is no room for the descriptor, a plain read would destroy it, and with it
 * messages that the sender has been told are on their way.
 */
static ssize_t peek_hello(int fd, fr_shm_bare_hello *hello, int *memfd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec data = {hello, sizeof *hello};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *memfd)};
    *memfd = -1;
    ssize_t length = recvmsg(fd, &message, MSG_PEEK | MSG_CMSG_CLOEXEC);
    if (length > 0 && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
        memcpy(memfd, CMSG_DATA(&control.header), sizeof *memfd);
        fr_fd_own(*memfd);
    } else if (length > 0 && (message.msg_flags & MSG_CTRUNC)) {
        errno = EMFILE;
        return -1;
    }
    return length;
}

/* The memfd of a bare hello. Its number is valid only while the dialler keeps its socket open. */
static int borrow_memfd(int fd, const fr_shm_bare_hello *bare)
{
    bool same_user;
    pid_t pid = fr_shm_peer_pid(fd, &same_user);
    errno = EPERM;
    int memfd = pid ? fr_memfd_borrow(pid, (int)bare->memfd) : -1;
    if (memfd < 0 || !fr_fd_poll(fd, POLLRDHUP, 0))
        return memfd;
    fr_fd_close(memfd);
    errno = EPIPE;
    return -1;
}

/* Returns the hello's length, as recv() does. Fails with EMFILE if the memfd cannot be received. */
static ssize_t receive_hello(fr_incoming *incoming, int *memfd)
{
    fr_shm_bare_hello hello = {0};
    ssize_t length = peek_hello(incoming->watch.fd, &hello, memfd);
    incoming->greeting = hello.hello;
    if (length != sizeof hello || *memfd >= 0 || !is_trusted(incoming))
        return length;
    *memfd = borrow_memfd(incoming->watch.fd, &hello);
    return *memfd < 0 && fr_errno_is_shortage(errno) ? -1 : length;
}

static void consume_hello(int fd, size_t length)
{
    fr_shm_bare_hello hello;
    recv(fd, &hello, length, 0);
}

static void send_answer(const fr_incoming *incoming, fr_greeting_kind kind)
{
    fr_greeting answer = fr_greeting_make(kind, &(fr_identity){0});
    send(incoming->watch.fd, &answer, sizeof answer, MSG_NOSIGNAL);
}

static void set_state(int memfd, unsigned state)
{
    if (fr_memfd_holds(memfd, sizeof(fr_segment)))
        (void)!pwrite(memfd, &state, sizeof state, offsetof(fr_segment, sides[1].state));
}

/*
 * The dialler may have sent frames already, and would take a plain hang-up for an orderly close. It
 * may also have closed its socket, so the refusal goes into the segment too.
 */
static fr_greet_result refuse(const fr_incoming *incoming, int memfd)
{
    set_state(memfd, FR_SIDE_REFUSED);
    send_answer(incoming, FR_GREET_REFUSE);
    return FR_INCOMING_LEAVES;
}

/* Sets `*link_p` if the link has been taken. */
static fr_greet_result admit(fr_incoming *incoming, int memfd, fr_shm_link **link_p)
{
    fr_shm *shm = listener_of(incoming)->shm;
    bool by_folder = listener_of(incoming) == &shm->folder;
    fr_transports *transports = shm->transport.transports;
    int fd = fr_incoming_unwatch(incoming);
    fr_shm_link *link = fr_shm_link_create(shm, fd, memfd, 1, &incoming->greeting.from, by_folder);
    if (!link)
        return fr_errno_is_shortage(errno) ? FR_INCOMING_POSTPONED : refuse(incoming, memfd);

    bool same_user;
    link->ring.link.caps.peer_pid = fr_shm_peer_pid(fd, &same_user);
    fr_admission admission = FR_LINK_LATER;
    if (fr_shm_link_watch(link))
        admission = transports->admit(transports, &link->ring.link, &incoming->greeting);
    if (admission == FR_LINK_TAKEN) {
        *link_p = link;
        return fr_incoming_take(incoming);
    }
    if (admission == FR_LINK_REFUSED)
        link->ring.mine->state = FR_SIDE_CLOSED;
    fr_poller_watch(&transports->poller, &link->socket, 0);
    link->socket.fd = -1;
    fr_shm_link_free(link);
    errno = ENOMEM;
    return admission == FR_LINK_LATER ? FR_INCOMING_POSTPONED : FR_INCOMING_LEAVES;
}

/* The memfd must have been closed, since it may have taken a reserve descriptor. */
static void finish_accepting(fr_shm_link *link, size_t hello_length)
{
    int fd = link->socket.fd;
    consume_hello(fd, hello_length);
    link->ring.mine->state = FR_SIDE_OPEN;
    /*
     * Wakes a dialler that waits for us to borrow its memfd, or that may have let the link go cold
     * although we cannot ring its doorbell. One that has no socket finds out when it sweeps.
     */
    if (!fr_shm_link_find_doorbell(link) || hello_length == sizeof(fr_shm_bare_hello))
        link->ring.wake_peer(&link->ring);
    bool may_close_socket = link->ring.mine->listening && link->ring.theirs->listening;
    if (may_close_socket && (!fr_fd_refill_reserve() || fr_fd_is_scarce(fd))) {
        fr_socketless_begin(link);
        fr_fd_refill_reserve();
    }
}

static fr_greet_result greet(fr_incoming *incoming)
{
    int memfd;
    ssize_t length = receive_hello(incoming, &memfd);
    bool trusted = is_trusted(incoming);
    if (length < 0 && errno == EMFILE && trusted && fr_fd_spend_reserve())
        length = receive_hello(incoming, &memfd);
    if (length < 0 && fr_errno_is_transient(errno) && !trusted) {
        bool same_user;
        fr_shm_peer_pid(incoming->watch.fd, &same_user);
        return same_user ? FR_INCOMING_KNOWN : FR_INCOMING_WAITS;
    }

    fr_greet_result result = FR_INCOMING_LEAVES;
    fr_shm_link *link = NULL;
    bool bare = length == sizeof(fr_shm_bare_hello), whole = bare || length == sizeof(fr_greeting);
    if (!trusted) {
        result = memfd >= 0 || bare ? refuse(incoming, memfd) : FR_INCOMING_LEAVES;
    } else if (whole && fr_memfd_holds(memfd, sizeof(fr_segment))) {
        result = admit(incoming, memfd, &link);
    } else if ((length < 0 || memfd >= 0) && fr_errno_is_shortage(errno)) {
        result = FR_INCOMING_POSTPONED;
    } else if (bare) {
        consume_hello(incoming->watch.fd, (size_t)length);
        send_answer(incoming, FR_GREET_RESEND);
        result = FR_INCOMING_KNOWN;
    } else if (memfd >= 0) {
        fr_error("refused process %u: what it sent is not sealed shared memory",
                 incoming->greeting.from.pid);
    }
    fr_fd_close(memfd);
    if (link)
        finish_accepting(link, (size_t)length);
    return result;
}

static bool open_listener(fr_shm *shm, fr_shm_listener *listener, const fr_shm_address *address)
{
    int fd = fr_socket(AF_UNIX, SOCK_STREAM);
    if (fd < 0 || bind(fd, (const void *)&address->name, address->length) != 0) {
        fr_fd_close(fd);
        return false;
    }
    listener->shm = shm;
    listener->open = fr_accept_queue_open(&listener->queue, fr_shm_poller(shm), fd, greet);
    listener->queue.reserve_after = 0; /* a link can do without its socket */
    return listener->open;
}

static ucs_status_t open_folder(fr_shm *shm, const fr_transports *transports)
{
    const char *folder = transports->settings->shm_dir;
    fr_shm_address address;
    if (!fr_shm_name_socket(shm, true, transports->self.id, &address))
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "FERRULE_SHM_DIR=%s is too long for a socket's name; 82 bytes fit", folder);
    if (!open_listener(shm, &shm->folder, &address)) {
        int error = errno;
        unlink(address.name.sun_path);
        return fr_fail(fr_errno_status(error), "cannot create a socket in FERRULE_SHM_DIR=%s: %s",
                       folder, fr_errno_text(error));
    }
    shm->folder_address = address.name;
    chmod(address.name.sun_path, 0666); /* containers often differ in their users */
    return UCS_OK;
}

ucs_status_t fr_shm_listen(fr_shm *shm)
{
    fr_transports *transports = shm->transport.transports;
    fr_doorbell *doorbell =
        fr_memfd_map_new("ferrule-doorbell", sizeof *doorbell, &transports->self.doorbell_memfd);
    if (doorbell) { /* without one, every link is polled */
        doorbell->owner = transports->self.id;
        transports->rings->doorbell = doorbell;
    } else if (fr_errno_is_shortage(errno)) {
        return fr_system_failure("create a doorbell for shared memory");
    }

    fr_shm_address address;
    fr_shm_name_socket(shm, false, transports->self.id, &address);
    if (!open_listener(shm, &shm->abstract, &address) && fr_errno_is_shortage(errno))
        return fr_system_failure("listen for shared-memory connections");
    return transports->settings->shm_dir[0] ? open_folder(shm, transports) : UCS_OK;
}

/* Tells a dialler that was never accepted that this worker has closed, and not died. */
static fr_greet_result mark_closed(fr_incoming *incoming)
{
    int memfd;
    receive_hello(incoming, &memfd);
    if (is_trusted(incoming))
        set_state(memfd, FR_SIDE_CLOSED);
    fr_fd_close(memfd);
    return FR_INCOMING_LEAVES;
}

static void close_listener(fr_shm_listener *listener)
{
    listener->queue.greet = mark_closed;
    fr_accept_queue_serve(&listener->queue);
    fr_accept_queue_close(&listener->queue);
}

void fr_shm_close(fr_transport *transport)
{
    fr_shm *shm = (fr_shm *)transport;
    fr_timer_stop(fr_shm_poller(shm), &shm->socketless_timer);
    if (shm->abstract.open)
        close_listener(&shm->abstract);
    if (shm->folder.open) {
        unlink(shm->folder_address.sun_path);
        close_listener(&shm->folder);
    }
    free(shm->spare_log);
    int memfd = transport->transports->self.doorbell_memfd;
    if (memfd >= 0)
        fr_memfd_unmap(transport->transports->rings->doorbell, sizeof(fr_doorbell));
    fr_fd_close(memfd);
}
