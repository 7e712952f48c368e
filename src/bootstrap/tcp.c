/* The TCP method's settings and collectives: rank 0 receives from all, then replies to all. */
#include "bootstrap/tcp.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/hash.h"
#include "base/launcher.h"
#include "base/log.h"
#include "base/settings/types.h"
#include "base/system.h"

/* "HOST:PORT", where an IPv6 address is in brackets. */
static bool parse_root(fr_star *star)
{
    const char *host = star->root, *colon = strrchr(host, ':');
    uint64_t port;
    if (!colon || !fr_type_count.parse(colon + 1, &port) || port == 0 || port > UINT16_MAX)
        return false;
    size_t length = (size_t)(colon - host);
    if (length > 2 && host[0] == '[' && colon[-1] == ']') {
        host++;
        length -= 2;
    } else if (strcspn(host, ":[]") < length) {
        return false;
    }
    snprintf(star->host, sizeof star->host, "%.*s", (int)length, host);
    snprintf(star->port, sizeof star->port, "%u", (uint16_t)port);
    return length > 0 && length < sizeof star->host;
}

static ucs_status_t read_settings(fr_star *star)
{
    const fr_settings *settings = &star->job->settings;
    fr_launcher launcher = fr_launcher_find();
    uint64_t rank = settings->bootstrap_rank, ranks = settings->bootstrap_size;
    if (rank == FR_AUTO && launcher.rank >= 0)
        rank = (uint64_t)launcher.rank;
    if (ranks == FR_AUTO && launcher.size >= 0)
        ranks = (uint64_t)launcher.size;
    if (rank == FR_AUTO || ranks == FR_AUTO)
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "bootstrap: the method tcp needs FERRULE_BOOTSTRAP_%s",
                       rank == FR_AUTO ? "RANK" : "SIZE");
    if (rank >= ranks)
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "bootstrap: a job of %" PRIu64 " has no rank %" PRIu64 "; ranks start at 0",
                       ranks, rank);
    star->rank = (unsigned)rank;
    star->ranks = (unsigned)ranks;
    star->root = settings->bootstrap_root;
    star->digest = fr_checksum(settings->bootstrap_job, strlen(settings->bootstrap_job));
    star->deadline = fr_time_after(settings->bootstrap_timeout);
    if (ranks > 1 && !parse_root(star))
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "bootstrap: rank %u of %u needs FERRULE_BOOTSTRAP_ROOT to be rank 0's "
                       "HOST:PORT or [IPV6]:PORT, but it is '%.200s'",
                       star->rank, star->ranks, star->root);
    return UCS_OK;
}

static void leave(ferrule_bootstrap_session_t *session)
{
    fr_star *star = session->state;
    for (unsigned i = 0; i < star->peer_count; i++)
        fr_fd_close(star->peers[i].fd);
    free(star->peers);
    free(star->pollfds);
    free(star);
}

static ucs_status_t connect_ranks(fr_star *star)
{
    unsigned count = star->rank == 0 ? star->ranks : 1;
    star->peers = calloc(count, sizeof *star->peers);
    star->pollfds = calloc(count, sizeof *star->pollfds);
    if (!star->peers || !star->pollfds)
        return fr_fail(UCS_ERR_NO_MEMORY, "out of memory for the ranks of a job");
    for (; star->peer_count < count; star->peer_count++)
        star->peers[star->peer_count].fd = -1;
    if (star->ranks == 1)
        return UCS_OK;
    return star->rank == 0 ? fr_star_accept(star) : fr_star_dial(star);
}

static ucs_status_t join(ferrule_bootstrap_session_t *session)
{
    fr_star *star = session->state = calloc(1, sizeof *star);
    if (!star)
        return fr_fail(UCS_ERR_NO_MEMORY, "out of memory for a job");
    star->job = fr_job_of(session);
    ucs_status_t status = read_settings(star);
    if (status == UCS_OK)
        status = connect_ranks(star);
    if (status != UCS_OK) {
        leave(session);
        return status;
    }
    star->deadline = FR_INF;
    session->rank = star->rank;
    session->ranks = star->ranks;
    return UCS_OK;
}

enum {
    CALL_TEXT = 64
};

static const char *describe(const fr_star_header *header, char text[CALL_TEXT])
{
    if (header->kind != FR_STAR_GATHER)
        return header->kind == FR_STAR_BARRIER ? "a barrier" : "an unknown call";
    snprintf(text, CALL_TEXT, "an all-gather of %" PRIu64 " bytes", header->length);
    return text;
}

/* Gives UCS_INPROGRESS until the rank's whole message has come. */
static ucs_status_t receive_from(fr_star *star, unsigned rank, const fr_star_header *own, char *all)
{
    fr_star_peer *peer = &star->peers[rank];
    if (peer->done == sizeof *own + own->length) /* a rank sends no more until the reply */
        return fr_star_lost(star, rank, ECONNRESET);

    int error = fr_star_read(peer->fd, &peer->header, sizeof peer->header, &peer->done);
    if (!error && (peer->header.kind != own->kind || peer->header.length != own->length)) {
        char theirs[CALL_TEXT], ours[CALL_TEXT];
        return fr_star_fail(star, UCS_ERR_INVALID_PARAM, "rank %u is in %s, but rank 0 is in %s",
                            rank, describe(&peer->header, theirs), describe(own, ours));
    }
    if (!error && all) {
        size_t done = peer->done - sizeof *own;
        error = fr_star_read(peer->fd, all + rank * own->length, own->length, &done);
        peer->done = done + sizeof *own;
    }
    if (error == EAGAIN)
        return UCS_INPROGRESS;
    return error ? fr_star_lost(star, rank, error) : UCS_OK;
}

static ucs_status_t receive_all(fr_star *star, const fr_star_header *own, char *all)
{
    for (unsigned rank = 0; rank < star->ranks; rank++) {
        star->peers[rank].done = 0;
        star->pollfds[rank] = (struct pollfd){.fd = star->peers[rank].fd, .events = POLLIN};
    }
    for (unsigned missing = star->ranks - 1; missing > 0;) {
        int error = fr_star_wait(star, star->pollfds, star->ranks, FR_INF);
        if (error)
            return fr_star_fail(star, fr_errno_status(error),
                                "rank 0 cannot wait for the others: %s", fr_errno_text(error));
        for (unsigned rank = 1; rank < star->ranks; rank++) {
            if (!star->pollfds[rank].revents)
                continue;
            ucs_status_t status = receive_from(star, rank, own, all);
            if (UCS_STATUS_IS_ERR(status))
                return status;
            missing -= status == UCS_OK;
        }
    }
    return UCS_OK;
}

static ucs_status_t collective(fr_star *star, fr_star_kind kind, char *all, size_t length)
{
    const fr_star_header header = fr_star_header_make(kind, length);
    if (star->rank != 0)
        return fr_star_request(star, &header, all ? all + star->rank * length : NULL, all,
                               star->ranks * length);
    ucs_status_t status = receive_all(star, &header, all);
    return status == UCS_OK ? fr_star_reply(star, &header, all, star->ranks * length) : status;
}

static ucs_status_t allgather(ferrule_bootstrap_session_t *session, void *all, size_t length)
{
    return collective(session->state, FR_STAR_GATHER, all, length);
}

static ucs_status_t barrier(ferrule_bootstrap_session_t *session)
{
    return collective(session->state, FR_STAR_BARRIER, NULL, 0);
}

const ferrule_bootstrap_method_t fr_tcp_bootstrap = {sizeof fr_tcp_bootstrap, join, allgather,
                                                     barrier, leave};
