#include "transport/shm/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/shm/memfd.h"

#define RETRY_PERIOD (5 * FR_MILLISECOND)

typedef struct {
    struct sockaddr_un name;
    socklen_t length;
} unix_address;

/* A greeting that must wait: the peer's queue is full, or too many descriptors are in flight. */
struct fr_introduction {
    fr_timer timer;
    fr_shm_link *link;
    unix_address address;
    fr_greeting hello;
    int memfd;
    bool connected;
};

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} one_descriptor;

/* Anyone on the host can list socket names, so nothing of the secret goes into them. */
static bool name_socket(unix_address *address, const char *folder, uint64_t id)
{
    *address = (unix_address){.name.sun_family = AF_UNIX};
    char *path = address->name.sun_path;
    size_t room = sizeof address->name.sun_path;
    int length = folder ? snprintf(path, room, "%s/ferrule-%016" PRIx64, folder, id)
                        : snprintf(path + 1, room - 1, "ferrule-%016" PRIx64, id);
    address->length = (socklen_t)offsetof(struct sockaddr_un, sun_path) + (socklen_t)length + 1;
    return (size_t)length < room;
}

/* Returns whether the process at the other end belongs to this user. */
static bool check_credentials(int fd, pid_t *pid)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    bool ours =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
    *pid = ours ? peer.pid : 0;
    return ours;
}

/* Links */

static fr_poller *poller_of(const fr_shm_link *link)
{
    return &link->ring.set->home->poller;
}

static void wake_peer(fr_ring_link *ring)
{
    /* If this fails, the peer has wake-ups unread or has gone. */
    send(((fr_shm_link *)ring)->socket.fd, "", 1, MSG_NOSIGNAL);
}

/* Wake-ups are zero bytes. The only other thing ever said is a refusal, first and whole. */
static void socket_ready(fr_watch *watch, uint32_t events)
{
    fr_shm_link *link = fr_container_of(watch, fr_shm_link, socket);
    fr_greeting said;
    if (recv(watch->fd, &said, sizeof said, 0) == sizeof said &&
        fr_greeting_is(&said, FR_GREET_REFUSE))
        link->ring.refused = true;
    if (events & (EPOLLHUP | EPOLLRDHUP | EPOLLERR)) {
        fr_poller_watch(poller_of(link), watch, 0);
        fr_ring_link_hang_up(&link->ring);
    } else {
        fr_ring_link_heat(&link->ring);
    }
}

static void drop_introduction(fr_shm_link *link)
{
    if (!link->introduction)
        return;
    fr_timer_stop(poller_of(link), &link->introduction->timer);
    fr_fd_close(link->introduction->memfd);
    free(link->introduction);
    link->introduction = NULL;
}

static void shm_close(fr_link *base)
{
    fr_shm_link *link = (fr_shm_link *)base;
    drop_introduction(link);
    fr_poller_close(poller_of(link), &link->socket);
    fr_ring_link_fini(&link->ring);
    munmap(link->ring.segment, sizeof(fr_segment));
    free(link);
}

static bool peer_has_gone(fr_link *base)
{
    return !base->connecting && fr_fd_poll(((fr_shm_link *)base)->socket.fd, POLLRDHUP, 0);
}

static const fr_link_ops shm_ops = {fr_ring_link_send, fr_ring_link_write, peer_has_gone,
                                    shm_close};

/* Takes the socket only on success. Failure sets errno. */
static fr_shm_link *create_link(fr_shm *shm, int fd, int memfd, int side, const fr_identity *peer)
{
    fr_shm_link *link = calloc(1, sizeof *link);
    fr_segment *segment = link ? fr_segment_map(memfd) : NULL;
    if (!segment) {
        free(link);
        return NULL;
    }

    link->ring.link = (fr_link){.ops = &shm_ops, .kind = FR_LINK_SHM};
    snprintf(link->ring.link.peer_name, sizeof link->ring.link.peer_name, "process %u on this host",
             peer->pid);
    link->ring.wake_peer = wake_peer;
    link->socket = (fr_watch){.fd = fd, .ready = socket_ready};
    fr_ring_link_init(&link->ring, shm->rings, segment, side, peer);

    link->proof = fr_random();
    link->ring.mine->proof = link->proof;
    link->ring.mine->proof_address = (uintptr_t)&link->proof;
    return link;
}

static bool watch_socket(fr_shm_link *link)
{
    return fr_poller_watch(poller_of(link), &link->socket, EPOLLIN | EPOLLRDHUP);
}

/* Dialling */

static bool send_hello(int fd, const fr_greeting *hello, int memfd)
{
    one_descriptor control = {.header = {.cmsg_len = CMSG_LEN(sizeof memfd),
                                         .cmsg_level = SOL_SOCKET,
                                         .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &memfd, sizeof memfd);
    struct iovec data = {(void *)hello, sizeof *hello};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    return sendmsg(fd, &message, MSG_NOSIGNAL) == sizeof *hello;
}

/* Returns 0 once the greeting is sent or will be tried again, and an errno otherwise. */
static int introduce(fr_shm_link *link)
{
    struct fr_introduction *pending = link->introduction;
    const unix_address *address = &pending->address;
    int fd = link->socket.fd;

    if (!pending->connected)
        pending->connected = connect(fd, (const void *)&address->name, address->length) == 0;
    if (pending->connected) {
        /* A shared folder's own permissions say who may use it. */
        if (!check_credentials(fd, &link->pid) && !address->name.sun_path[0])
            return EACCES;
        if (watch_socket(link) && send_hello(fd, &pending->hello, pending->memfd)) {
            drop_introduction(link);
            link->ring.link.connecting = link->ring.link.blocked = false;
            return 0;
        }
    }
    if (errno != EAGAIN && errno != ETOOMANYREFS && errno != EINTR)
        return errno;
    fr_timer_start(poller_of(link), &pending->timer, RETRY_PERIOD);
    return 0;
}

static void introduce_again(fr_timer *timer)
{
    fr_shm_link *link = fr_container_of(timer, struct fr_introduction, timer)->link;
    if (introduce(link) != 0)
        fr_ring_link_hang_up(&link->ring);
}

/* Returns 0 or an errno. */
static int dial_at(fr_shm *shm, const char *folder, const fr_contact *peer,
                   const fr_greeting *hello, fr_link **link_p)
{
    struct fr_introduction *pending = malloc(sizeof *pending);
    if (!pending)
        return ENOMEM;
    *pending = (struct fr_introduction){.hello = *hello, .memfd = -1};
    fr_timer_init(&pending->timer, introduce_again);
    name_socket(&pending->address, folder, peer->who.id);

    /* Connecting is how we learn that the peer is on this host, so it comes before the memory. */
    int fd = fr_socket(AF_UNIX, SOCK_STREAM);
    pending->connected =
        fd >= 0 && connect(fd, (const void *)&pending->address.name, pending->address.length) == 0;
    if (pending->connected || (fd >= 0 && errno == EAGAIN))
        pending->memfd = fr_memfd_create("ferrule-link", sizeof(fr_segment));
    fr_shm_link *link =
        pending->memfd >= 0 ? create_link(shm, fd, pending->memfd, 0, &peer->who) : NULL;
    if (!link) {
        int error = errno;
        fr_fd_close(pending->memfd);
        fr_fd_close(fd);
        free(pending);
        return error;
    }

    pending->link = link;
    link->introduction = pending;
    link->ring.link.connecting = link->ring.link.blocked = true;
    int error = introduce(link);
    if (error)
        shm_close(&link->ring.link);
    else
        *link_p = &link->ring.link;
    return error;
}

ucs_status_t fr_shm_dial(fr_shm *shm, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why)
{
    int error = dial_at(shm, NULL, peer, hello, link_p);
    if (error && !fr_errno_is_shortage(error) && shm->folder.open)
        error = dial_at(shm, shm->rings->home->settings->shm_dir, peer, hello, link_p);
    if (!error)
        return UCS_OK;
    if (fr_errno_is_shortage(error)) {
        errno = error;
        return fr_system_failure("connect through shared memory");
    }
    if (error == ECONNREFUSED || error == ENOENT)
        *why = "it is gone, on another host, or in a network namespace with no FERRULE_SHM_DIR "
               "in common";
    else
        *why = error == EACCES ? "it belongs to another user" : fr_errno_text(error);
    return UCS_ERR_UNREACHABLE;
}

/* Accepting */

/*
 * Only peeks: if there is no room for the descriptor, a plain read would destroy it, and with it
 * messages that the sender has been told are on their way.
 */
static ssize_t peek_hello(int fd, fr_greeting *hello, int *memfd)
{
    one_descriptor control;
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

static fr_visit admit(fr_shm *shm, fr_visitor *visitor, int memfd)
{
    fr_home *home = shm->rings->home;
    int fd = fr_visitor_unwatch(visitor);
    fr_shm_link *link = create_link(shm, fd, memfd, 1, &visitor->greeting.from);
    if (!link)
        return fr_errno_is_shortage(errno) ? FR_VISITOR_POSTPONED : FR_VISITOR_LEAVES;

    check_credentials(fd, &link->pid);
    fr_admission admission = watch_socket(link)
                                 ? home->admit(home, &link->ring.link, &visitor->greeting)
                                 : FR_LINK_LATER;
    if (admission == FR_LINK_TAKEN) {
        recv(fd, &visitor->greeting, sizeof visitor->greeting, 0);
        return fr_visitor_take(visitor);
    }
    fr_poller_watch(&home->poller, &link->socket, 0);
    link->socket.fd = -1;
    shm_close(&link->ring.link);
    errno = ENOMEM;
    return admission == FR_LINK_LATER ? FR_VISITOR_POSTPONED : FR_VISITOR_LEAVES;
}

/* The dialler may have sent already, and would take a bare hang-up for an orderly leaving. */
static void refuse(const fr_visitor *visitor)
{
    fr_greeting refusal = fr_greeting_refusal();
    send(visitor->watch.fd, &refusal, sizeof refusal, MSG_NOSIGNAL);
}

static fr_visit greet(fr_visitor *visitor)
{
    fr_shm *shm = fr_container_of(visitor->lobby, fr_shm_door, lobby)->shm;
    int memfd;
    ssize_t length = peek_hello(visitor->watch.fd, &visitor->greeting, &memfd);
    if (length < 0 && fr_errno_is_transient(errno)) {
        pid_t pid;
        return check_credentials(visitor->watch.fd, &pid) ? FR_VISITOR_KNOWN : FR_VISITOR_WAITS;
    }

    fr_visit visit = FR_VISITOR_LEAVES;
    bool trusted = fr_home_trusts(shm->rings->home, &visitor->greeting);
    if (trusted && length == sizeof(fr_greeting) && fr_memfd_holds(memfd, sizeof(fr_segment)))
        visit = admit(shm, visitor, memfd);
    else if (trusted && (length < 0 || memfd >= 0) && fr_errno_is_shortage(errno))
        visit = FR_VISITOR_POSTPONED;
    else if (!trusted && memfd >= 0)
        refuse(visitor);
    else if (memfd >= 0)
        fr_error("refused process %u: what it sent is not sealed shared memory",
                 visitor->greeting.from.pid);
    fr_fd_close(memfd);
    return visit;
}

static bool open_door(fr_shm *shm, fr_shm_door *door, const unix_address *address)
{
    int fd = fr_socket(AF_UNIX, SOCK_STREAM);
    if (fd < 0 || bind(fd, (const void *)&address->name, address->length) != 0) {
        fr_fd_close(fd);
        return false;
    }
    door->shm = shm;
    door->open = fr_lobby_open(&door->lobby, &shm->rings->home->poller, fd, greet);
    return door->open;
}

static ucs_status_t open_folder(fr_shm *shm, const fr_home *home)
{
    const char *folder = home->settings->shm_dir;
    unix_address address;
    if (!name_socket(&address, folder, home->self.id))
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

ucs_status_t fr_shm_open(fr_shm *shm, fr_ring_set *rings)
{
    const fr_home *home = rings->home;
    *shm = (fr_shm){.rings = rings};

    unix_address address;
    name_socket(&address, NULL, home->self.id);
    if (!open_door(shm, &shm->abstract, &address) && fr_errno_is_shortage(errno))
        return fr_system_failure("listen for shared-memory connections");
    return home->settings->shm_dir[0] ? open_folder(shm, home) : UCS_OK;
}

void fr_shm_close(fr_shm *shm)
{
    if (shm->abstract.open)
        fr_lobby_close(&shm->abstract.lobby);
    if (shm->folder.open) {
        unlink(shm->folder_address.sun_path);
        fr_lobby_close(&shm->folder.lobby);
    }
}

const char *fr_shm_obstacle(void)
{
    int memfd = fr_memfd_create("ferrule-probe", 0);
    fr_fd_close(memfd);
    if (memfd < 0 && !fr_errno_is_shortage(errno))
        return "memfd_create is refused";
    int fd = fr_socket(AF_UNIX, SOCK_STREAM);
    fr_fd_close(fd);
    return fd < 0 && !fr_errno_is_shortage(errno) ? "Unix sockets are refused" : NULL;
}
