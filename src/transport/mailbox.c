#include "transport/mailbox.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/descriptor.h"
#include "base/system.h"

enum {
    BACKLOG = 8 /* any user can connect, so there is room for more than the one sender */
};

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FR_PARCEL_EXTENTS * sizeof(int))];
} descriptors;

/* Returns its length. A name in the folder is no longer than a worker's, which is known to fit. */
static socklen_t name_socket(uint64_t name, const char *folder, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t room = sizeof address->sun_path;
    if (folder)
        snprintf(address->sun_path, room, "%s/ferrule+%016" PRIx64, folder, name);
    else
        snprintf(address->sun_path + 1, room - 1, "ferrule+%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1));
}

static bool is_same_user(int fd)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    errno = EPERM;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

void fr_parcel_close(fr_parcel *parcel)
{
    for (unsigned i = 0; i < parcel->count; i++)
        fr_fd_close((int)parcel->extents[i].fd);
    parcel->count = 0;
}

/* Sending */

static int connect_to(uint64_t name, const char *folder)
{
    struct sockaddr_un address;
    socklen_t length = name_socket(name, folder, &address);
    int fd = fr_socket(AF_UNIX, SOCK_SEQPACKET);
    if (fd < 0 || (connect(fd, (void *)&address, length) == 0 && is_same_user(fd)))
        return fd;
    fr_fd_close(fd);
    return -1;
}

static_assert(FR_PARCEL_EXTENTS <= FR_MOST_DESCRIPTORS_SENT, "a parcel is one message");

/* The kernel keeps the message for a connection that has yet to be accepted. */
bool fr_mailbox_post(uint64_t name, const char *folder, const fr_parcel *parcel)
{
    int fds[FR_PARCEL_EXTENTS];
    size_t count = 0;
    for (unsigned i = 0; i < parcel->count; i++) {
        if (parcel->extents[i].fd >= 0)
            fds[count++] = (int)parcel->extents[i].fd;
    }
    int fd = connect_to(name, NULL);
    if (fd < 0 && folder[0])
        fd = connect_to(name, folder);
    bool sent = fd >= 0 && fr_socket_send_descriptors(fd, parcel, sizeof *parcel, fds, count);
    fr_fd_close(fd);
    return sent;
}

/* Receiving */

static int listen_at(uint64_t name, const char *folder)
{
    struct sockaddr_un address;
    socklen_t length = name_socket(name, folder, &address);
    int fd = fr_socket(AF_UNIX, SOCK_SEQPACKET);
    if (fd < 0 || (bind(fd, (void *)&address, length) == 0 && listen(fd, BACKLOG) == 0))
        return fd;
    fr_fd_close(fd);
    return -1;
}

bool fr_mailbox_open(fr_mailbox *mailbox, const char *folder)
{
    *mailbox = (fr_mailbox){fr_random(), folder, {-1, -1}};
    mailbox->fds[0] = listen_at(mailbox->name, NULL);
    if (folder[0])
        mailbox->fds[1] = listen_at(mailbox->name, folder);
    return mailbox->fds[0] >= 0 || mailbox->fds[1] >= 0;
}

void fr_mailbox_close(fr_mailbox *mailbox)
{
    struct sockaddr_un address;
    name_socket(mailbox->name, mailbox->folder, &address);
    if (mailbox->fds[1] >= 0)
        unlink(address.sun_path);
    fr_fd_close(mailbox->fds[0]);
    fr_fd_close(mailbox->fds[1]);
}

/*
 * Puts the descriptors that arrived in place of the sender's numbers. The kernel drops those for
 * which this process has no room, and the parcel is then cut short to match.
 */
static bool read_parcel(int fd, fr_parcel *parcel)
{
    descriptors control = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){parcel, sizeof *parcel},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    bool whole = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) == sizeof *parcel &&
                 parcel->count <= FR_PARCEL_EXTENTS;
    int fds[FR_PARCEL_EXTENTS];
    size_t count = 0, used = 0;
    if (control.header.cmsg_level == SOL_SOCKET && control.header.cmsg_type == SCM_RIGHTS)
        count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(fds, CMSG_DATA(&control.header), count * sizeof(int));

    unsigned wanted = whole ? parcel->count : 0;
    for (parcel->count = 0; parcel->count < wanted; parcel->count++) {
        fr_extent *extent = &parcel->extents[parcel->count];
        if (extent->fd >= 0 && used == count)
            break;
        extent->fd = extent->fd >= 0 ? fr_fd_own(fds[used++]) : -1;
    }
    while (used < count)
        close(fds[used++]);
    errno = message.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
    return whole && (parcel->count || parcel->obstacle.cause);
}

bool fr_mailbox_collect(fr_mailbox *mailbox, fr_parcel *parcel)
{
    int error = ENOMSG;
    for (int which = 0; which < 2; which++) {
        for (int tries = 0; tries <= BACKLOG && mailbox->fds[which] >= 0; tries++) {
            int fd = fr_fd_own(accept4(mailbox->fds[which], NULL, NULL, SOCK_CLOEXEC));
            bool collected = fd >= 0 && is_same_user(fd) && read_parcel(fd, parcel);
            error = errno == EAGAIN ? error : errno;
            fr_fd_close(fd);
            if (collected)
                return true;
            if (fd < 0)
                break;
        }
    }
    errno = error;
    return false;
}
