/* Messages between rank 0 and another rank, and the spreading of a failure. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "bootstrap/tcp.h"

#define LONGEST_POLL 60000 /* milliseconds */

int fr_star_set_options(const fr_star *star, int fd)
{
    int seconds = fr_keepalive_seconds(star->job->settings.keepalive_interval);
    bool set =
        fr_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) == 0 && fr_socket_keep_alive(fd, seconds);
    return set ? 0 : errno;
}

int fr_star_wait(const fr_star *star, struct pollfd *pollfds, size_t count, uint64_t deadline)
{
    bool progressing = star->job->worker_count > 0;
    /* Polls once even past the deadline: data may have come while this process was descheduled. */
    for (uint64_t left = 1; left > 0;) {
        left = deadline - fr_min(deadline, fr_now());
        int limit = (int)fr_min(left / FR_MILLISECOND + 1, LONGEST_POLL);
        int ready = poll(pollfds, count, progressing || !left ? 0 : limit);
        if (ready > 0)
            return 0;
        if (ready < 0 && errno != EINTR)
            return errno;
        if (progressing)
            star->job->session.idle(&star->job->session);
    }
    return ETIMEDOUT;
}

static int await(const fr_star *star, int fd, short events)
{
    return fr_star_wait(star, &(struct pollfd){.fd = fd, .events = events}, 1, star->deadline);
}

int fr_star_read(int fd, void *data, size_t length, size_t *done)
{
    while (*done < length) {
        ssize_t count = recv(fd, (char *)data + *done, length - *done, 0);
        if (count == 0)
            return ECONNRESET;
        if (count < 0)
            return fr_errno_is_transient(errno) ? EAGAIN : errno;
        *done += (size_t)count;
    }
    return 0;
}

static int read_all(const fr_star *star, int fd, void *data, size_t length)
{
    for (size_t done = 0;;) {
        int error = fr_star_read(fd, data, length, &done);
        if (error != EAGAIN)
            return error;
        error = await(star, fd, POLLIN);
        if (error)
            return error;
    }
}

static int write_all(const fr_star *star, int fd, const void *data, size_t length, int flags)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = send(fd, (const char *)data + done, length - done, MSG_NOSIGNAL | flags);
        if (count >= 0) {
            done += (size_t)count;
            continue;
        }
        int error = fr_errno_is_transient(errno) ? await(star, fd, POLLOUT) : errno;
        if (error)
            return error;
    }
    return 0;
}

static int send_message(const fr_star *star, int fd, const fr_star_header *header, const void *body,
                        size_t length)
{
    int error = write_all(star, fd, header, sizeof *header, length ? MSG_MORE : 0);
    return error ? error : write_all(star, fd, body, length, 0);
}

void fr_star_reject(int fd, ucs_status_t status, const char *text)
{
    struct {
        fr_star_header header;
        char text[FR_STAR_TEXT];
    } message = {.header = fr_star_header_make(FR_STAR_FAILURE, strnlen(text, FR_STAR_TEXT - 1))};
    message.header.status = status;
    memcpy(message.text, text, message.header.length);
    send(fd, &message, sizeof message.header + message.header.length, MSG_NOSIGNAL);
}

ucs_status_t fr_star_fail(fr_star *star, ucs_status_t status, const char *format, ...)
{
    char text[FR_STAR_TEXT + NI_MAXHOST];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    fr_error("bootstrap: %s", text);

    for (unsigned i = 0; i < star->peer_count; i++) {
        if (star->rank == 0 && star->peers[i].fd >= 0)
            fr_star_reject(star->peers[i].fd, status, text);
        fr_fd_close(star->peers[i].fd);
        star->peers[i].fd = -1;
    }
    return status;
}

ucs_status_t fr_star_lost(fr_star *star, unsigned rank, int error)
{
    /* Closed first: in the middle of a message, the rank would take a FAILURE for data. */
    fr_fd_close(star->peers[rank].fd);
    star->peers[rank].fd = -1;
    if (error == ECONNRESET || error == EPIPE)
        return fr_star_fail(star, UCS_ERR_CONNECTION_RESET, "rank %u has died or left the job",
                            rank);
    return fr_star_fail(star, error == ETIMEDOUT ? UCS_ERR_TIMED_OUT : fr_errno_status(error),
                        "lost touch with rank %u: %s", rank, fr_errno_text(error));
}

ucs_status_t fr_star_reply(fr_star *star, const fr_star_header *header, const void *body,
                           size_t length)
{
    fr_assert(star->rank == 0);
    for (unsigned rank = 1; rank < star->ranks; rank++) {
        int error = send_message(star, star->peers[rank].fd, header, body, length);
        if (error)
            return fr_star_lost(star, rank, error);
    }
    return UCS_OK;
}

static ucs_status_t receive_failure(fr_star *star, const fr_star_header *header)
{
    char text[FR_STAR_TEXT] = "";
    int error = read_all(star, star->peers->fd, text, fr_min(header->length, sizeof text - 1));
    if (error)
        return fr_star_lost(star, 0, error);
    for (char *at = text; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = '?';
    }
    bool is_error = header->status < UCS_OK && header->status > UCS_ERR_LAST;
    return fr_star_fail(star, is_error ? (ucs_status_t)header->status : UCS_ERR_IO_ERROR,
                        "rank 0 reports: %s", text);
}

ucs_status_t fr_star_request(fr_star *star, const fr_star_header *header, const void *body,
                             void *all, size_t all_length)
{
    fr_assert(star->rank != 0);
    /* If rank 0 has closed the connection, its FAILURE may be waiting to be read. */
    int fd = star->peers->fd, error = send_message(star, fd, header, body, header->length);
    fr_star_header reply = {0};
    if (!error || error == EPIPE || error == ECONNRESET)
        error = read_all(star, fd, &reply, sizeof reply);
    if (error == ETIMEDOUT && header->kind == FR_STAR_HELLO)
        return fr_star_fail(star, UCS_ERR_TIMED_OUT,
                            "timed out waiting for rank 0: %s took the call, but does not answer",
                            star->root);
    if (error)
        return fr_star_lost(star, 0, error);

    if (reply.magic == FR_STAR_MAGIC && reply.kind == FR_STAR_FAILURE)
        return receive_failure(star, &reply);
    if (reply.magic != FR_STAR_MAGIC || reply.kind != header->kind ||
        reply.length != header->length)
        return fr_star_fail(star, UCS_ERR_IO_ERROR,
                            "what answers at %s is not rank 0 of a Ferrule job", star->root);
    error = read_all(star, fd, all, all_length);
    return error ? fr_star_lost(star, 0, error) : UCS_OK;
}
