/*
 * Links between processes on one host.
 *
 * The dialler connects to the worker's Unix socket, passes a sealed memfd with its greeting, and
 * starts writing at once: none of that waits for the other side. The socket then carries only
 * wake-ups or a refusal and, by closing, the news of a death. No name or file outlives the two
 * processes.
 */
#ifndef FR_TRANSPORT_SHM_SHM_H
#define FR_TRANSPORT_SHM_SHM_H

#include <sys/un.h>

#include "transport/lobby.h"
#include "transport/shm/ring_link.h"

typedef struct fr_shm fr_shm;

typedef struct {
    fr_lobby lobby;
    fr_shm *shm;
    bool open;
} fr_shm_door;

struct fr_shm {
    fr_ring_set *rings;
    fr_shm_door abstract; /* for this network namespace */
    fr_shm_door folder;   /* for whoever shares FERRULE_SHM_DIR */
    struct sockaddr_un folder_address;
};

typedef enum {
    FR_ACCESS_UNKNOWN,
    FR_ACCESS_ALLOWED,
    FR_ACCESS_DENIED,
} fr_access;

typedef struct {
    fr_ring_link ring;
    fr_watch socket;
    struct fr_introduction *introduction; /* while the greeting could not be sent yet */

    /* For direct.c. */
    pid_t pid; /* zero if the peer is another user's, or invisible from this pid namespace */
    uint64_t proof;
    uint64_t seen_at; /* when the peer was last known to be alive */
    struct {          /* the guard that was last found standing */
        uint64_t address, value, era, at;
    } standing;
    fr_access reading, writing;
    unsigned busy_slots;
    uint32_t last_ticket;
    uint64_t helped_at; /* when a copy last ended of which the peer had made a part */
} fr_shm_link;

/* Why this process cannot use shared memory, or null. */
const char *fr_shm_obstacle(void);

/* Starts listening, if it can: `abstract.open` and `folder.open` tell. */
ucs_status_t fr_shm_open(fr_shm *shm, fr_ring_set *rings);
void fr_shm_close(fr_shm *shm);

/* UCS_ERR_UNREACHABLE, with `*why`, invites another transport. Other failures are logged. */
ucs_status_t fr_shm_dial(fr_shm *shm, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why);

#endif
