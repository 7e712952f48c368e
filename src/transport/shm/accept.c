/* A worker's Unix sockets, and accepting the links that come by them. */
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

static fr_shm_door *door_of(const fr_incoming *incoming)
{
    return fr_container_of(incoming->queue, fr_shm_door, queue);
}

static bool is_trusted(const fr_incoming *incoming)
{
    return fr_transports_trust(door_of(incoming)->shm->transport.transports, &incoming->greeting);
}

/*
 * Only peeks: if there is no room for the descriptor, a plain read would destroy it, and with it
 * messages that the sender has been told are on their way.
 */
static ssize_t peek_hello(int fd, fr_shm_bare_hello *hello, int *memfd)
{
    fr_one_descriptor control;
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

/* The memfd of a bare hello. While the dialler keeps its socket, it keeps that number too. */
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

/* Returns the hello's length, as recv() does. Fails with EMFILE if only the memfd is wanting. */
static ssize_t hear_hello(fr_incoming *incoming, int *memfd)
{
    fr_shm_bare_hello heard = {0};
    ssize_t length = peek_hello(incoming->watch.fd, &heard, memfd);
    incoming->greeting = heard.hello;
    if (length != sizeof heard || *memfd >= 0 || !is_trusted(incoming))
        return length;
    *memfd = borrow_memfd(incoming->watch.fd, &heard);
    return *memfd < 0 && fr_errno_is_shortage(errno) ? -1 : length;
}

static void consume_hello(int fd, size_t length)
{
    fr_shm_bare_hello hello;
    recv(fd, &hello, length, 0);
}

static void say(const fr_incoming *incoming, fr_greeting_kind kind)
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
 * The dialler may have sent already, and would take a bare hang-up for an orderly leaving. It is
 * told both ways, since it may have closed its socket.
 */
static fr_greet_result refuse(const fr_incoming *incoming, int memfd)
{
    set_state(memfd, FR_SIDE_REFUSED);
    say(incoming, FR_GREET_REFUSE);
    return FR_INCOMING_LEAVES;
}

/* Sets `*link_p` if the link has been taken. */
static fr_greet_result admit(fr_incoming *incoming, int memfd, fr_shm_link **link_p)
{
    fr_shm *shm = door_of(incoming)->shm;
    bool by_folder = door_of(incoming) == &shm->folder;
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

/* The memfd must have been closed, since the reserve may have paid for it. */
static void welcome(fr_shm_link *link, size_t hello_length)
{
    int fd = link->socket.fd;
    consume_hello(fd, hello_length);
    link->ring.mine->state = FR_SIDE_OPEN;
    /* The dialler may have let the link go cold, counting on us to ring. Without its socket, it
     * finds out by its sweep. */
    if (!fr_shm_link_find_doorbell(link) || hello_length == sizeof(fr_shm_bare_hello))
        link->ring.wake_peer(&link->ring);
    bool may_do_without = link->ring.mine->has_door && link->ring.theirs->has_door;
    if (may_do_without && (!fr_fd_refill_reserve() || fr_fd_is_scarce(fd))) {
        fr_socketless_begin(link);
        fr_fd_refill_reserve();
    }
}

static fr_greet_result greet(fr_incoming *incoming)
{
    int memfd;
    ssize_t length = hear_hello(incoming, &memfd);
    bool trusted = is_trusted(incoming);
    if (length < 0 && errno == EMFILE && trusted && fr_fd_spend_reserve())
        length = hear_hello(incoming, &memfd);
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
        say(incoming, FR_GREET_RESEND);
        result = FR_INCOMING_KNOWN;
    } else if (memfd >= 0) {
        fr_error("refused process %u: what it sent is not sealed shared memory",
                 incoming->greeting.from.pid);
    }
    fr_fd_close(memfd);
    if (link)
        welcome(link, (size_t)length);
    return result;
}

static bool open_door(fr_shm *shm, fr_shm_door *door, const fr_door_address *address)
{
    int fd = fr_socket(AF_UNIX, SOCK_STREAM);
    if (fd < 0 || bind(fd, (const void *)&address->name, address->length) != 0) {
        fr_fd_close(fd);
        return false;
    }
    door->shm = shm;
    door->open = fr_accept_queue_open(&door->queue, fr_shm_poller(shm), fd, greet);
    door->queue.reserve_after = 0; /* a link can do without its socket */
    return door->open;
}

static ucs_status_t open_folder(fr_shm *shm, const fr_transports *transports)
{
    const char *folder = transports->settings->shm_dir;
    fr_door_address address;
    if (!fr_shm_name_door(shm, true, transports->self.id, &address))
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "FERRULE_SHM_DIR=%s is too long for a socket's name; 82 bytes fit", folder);
    if (!open_door(shm, &shm->folder, &address)) {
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
        fr_doorbell_create(transports->self.id, &transports->self.doorbell_memfd);
    if (doorbell) /* without one, every link is polled */
        transports->rings->doorbell = doorbell;
    else if (fr_errno_is_shortage(errno))
        return fr_system_failure("create a doorbell for shared memory");

    fr_door_address address;
    fr_shm_name_door(shm, false, transports->self.id, &address);
    if (!open_door(shm, &shm->abstract, &address) && fr_errno_is_shortage(errno))
        return fr_system_failure("listen for shared-memory connections");
    return transports->settings->shm_dir[0] ? open_folder(shm, transports) : UCS_OK;
}

static fr_greet_result say_goodbye(fr_incoming *incoming)
{
    int memfd;
    hear_hello(incoming, &memfd);
    if (is_trusted(incoming))
        set_state(memfd, FR_SIDE_CLOSED);
    fr_fd_close(memfd);
    return FR_INCOMING_LEAVES;
}

static void close_door(fr_shm_door *door)
{
    fr_accept_queue_drain(&door->queue, say_goodbye);
    fr_accept_queue_close(&door->queue);
}

void fr_shm_close(fr_transport *transport)
{
    fr_shm *shm = (fr_shm *)transport;
    fr_timer_stop(fr_shm_poller(shm), &shm->socketless_timer);
    if (shm->abstract.open)
        close_door(&shm->abstract);
    if (shm->folder.open) {
        unlink(shm->folder_address.sun_path);
        close_door(&shm->folder);
    }
    free(shm->spare_log);
    int memfd = transport->transports->self.doorbell_memfd;
    if (memfd >= 0)
        fr_doorbell_unmap(transport->transports->rings->doorbell);
    fr_fd_close(memfd);
}
