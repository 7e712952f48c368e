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

enum {
    KEEPALIVE_PROBES = 3,
    LONGEST_KEEPALIVE = 32767, /* seconds; the kernel refuses more */
    LONGEST_POLL = 60000,      /* milliseconds */
};

int fr_star_tune(const fr_star *star, int fd)
{
    uint64_t interval = star->job->settings.keepalive_interval;
    int seconds = (int)fr_min(fr_max(interval / FR_SECOND, 1), LONGEST_KEEPALIVE);
    if (fr_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) != 0 ||
        fr_socket_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds) != 0 ||
        fr_socket_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds) != 0 ||
        fr_socket_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES) != 0 ||
        fr_socket_option(fd, SOL_SOCKET, SO_KEEPALIVE, interval != FR_INF) != 0)
        return errno;
    return 0;
}

int fr_star_wait(const fr_star *star, struct pollfd *watched, size_t count, uint64_t deadline)
{
    bool serving = star->job->worker_count > 0;
    /* It looks even when late: this process may have been off the processor while the news came. */
    for (uint64_t left = 1; left > 0;) {
        left = deadline - fr_min(deadline, fr_now());
        int limit = (int)fr_min(left / FR_MILLISECOND + 1, LONGEST_POLL);
        int ready = poll(watched, count, serving || !left ? 0 : limit);
        if (ready > 0)
            return 0;
        if (ready < 0 && errno != EINTR)
            return errno;
        if (serving)
            star->job->session.idle(&star->job->session);
    }
    return ETIMEDOUT;
}

static int await(const fr_star *star, int fd, short events)
{
    return fr_star_wait(star, &(struct pollfd){.fd = fd, .events = events}, 1, star->deadline);
}

int fr_spoke_read(int fd, void *data, size_t length, size_t *done)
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
        int error = fr_spoke_read(fd, data, length, &done);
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

static int send_note(const fr_star *star, int fd, const fr_note *note, const void *body,
                     size_t length)
{
    int error = write_all(star, fd, note, sizeof *note, length ? MSG_MORE : 0);
    return error ? error : write_all(star, fd, body, length, 0);
}

void fr_spoke_refuse(int fd, ucs_status_t status, const char *text)
{
    struct {
        fr_note note;
        char text[FR_NOTE_TEXT];
    } message = {.note = fr_note_make(FR_NOTE_FAILURE, strnlen(text, FR_NOTE_TEXT - 1))};
    message.note.status = status;
    memcpy(message.text, text, message.note.length);
    send(fd, &message, sizeof message.note + message.note.length, MSG_NOSIGNAL);
}

ucs_status_t fr_star_fail(fr_star *star, ucs_status_t status, const char *format, ...)
{
    char text[FR_NOTE_TEXT + NI_MAXHOST];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    fr_error("bootstrap: %s", text);

    for (unsigned i = 0; i < star->spoke_count; i++) {
        if (star->rank == 0 && star->spokes[i].fd >= 0)
            fr_spoke_refuse(star->spokes[i].fd, status, text);
        fr_fd_close(star->spokes[i].fd);
        star->spokes[i].fd = -1;
    }
    return status;
}

ucs_status_t fr_star_lose(fr_star *star, unsigned rank, int error)
{
    /* It may be in the middle of a message, where the news would be taken for data. */
    fr_fd_close(star->spokes[rank].fd);
    star->spokes[rank].fd = -1;
    if (error == ECONNRESET || error == EPIPE)
        return fr_star_fail(star, UCS_ERR_CONNECTION_RESET, "rank %u has died or left the job",
                            rank);
    return fr_star_fail(star, error == ETIMEDOUT ? UCS_ERR_TIMED_OUT : fr_errno_status(error),
                        "lost touch with rank %u: %s", rank, fr_errno_text(error));
}

ucs_status_t fr_star_answer(fr_star *star, const fr_note *note, const void *body, size_t length)
{
    for (unsigned rank = 1; rank < star->ranks; rank++) {
        int error = send_note(star, star->spokes[rank].fd, note, body, length);
        if (error)
            return fr_star_lose(star, rank, error);
    }
    return UCS_OK;
}

static ucs_status_t hear_failure(fr_star *star, const fr_note *note)
{
    char text[FR_NOTE_TEXT] = "";
    int error = read_all(star, star->spokes->fd, text, fr_min(note->length, sizeof text - 1));
    if (error)
        return fr_star_lose(star, 0, error);
    for (char *at = text; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = '?';
    }
    bool is_error = note->status < UCS_OK && note->status > UCS_ERR_LAST;
    return fr_star_fail(star, is_error ? (ucs_status_t)note->status : UCS_ERR_IO_ERROR,
                        "rank 0 reports: %s", text);
}

ucs_status_t fr_star_ask(fr_star *star, const fr_note *note, const void *body, void *all,
                         size_t all_length)
{
    /* If rank 0 has hung up, its reason may be waiting to be read. */
    int fd = star->spokes->fd, error = send_note(star, fd, note, body, note->length);
    fr_note answer = {0};
    if (!error || error == EPIPE || error == ECONNRESET)
        error = read_all(star, fd, &answer, sizeof answer);
    if (error == ETIMEDOUT && note->kind == FR_NOTE_HELLO)
        return fr_star_fail(star, UCS_ERR_TIMED_OUT,
                            "timed out waiting for rank 0: %s took the call, but does not answer",
                            star->root);
    if (error)
        return fr_star_lose(star, 0, error);

    if (answer.magic == FR_NOTE_MAGIC && answer.kind == FR_NOTE_FAILURE)
        return hear_failure(star, &answer);
    if (answer.magic != FR_NOTE_MAGIC || answer.kind != note->kind || answer.length != note->length)
        return fr_star_fail(star, UCS_ERR_IO_ERROR,
                            "what answers at %s is not rank 0 of a Ferrule job", star->root);
    error = read_all(star, fd, all, all_length);
    return error ? fr_star_lose(star, 0, error) : UCS_OK;
}
