/*
 * The memory of a worker's board, which <ferrule/board.h> lays out. channel/record.h fills in the
 * peers, and proto/survey.h the queues.
 *
 * A worker that cannot have a board, or a larger one, works as well without. Nothing that is read
 * back from one is used as an address or an index.
 */
#ifndef FR_BASE_BOARD_H
#define FR_BASE_BOARD_H

#include <ferrule/board.h>
#include <stddef.h>

#define FR_BOARD_MAPPINGS 10

typedef struct {
    ferrule_board_t *shown; /* the latest mapping; null if there is no board */
    int fd;
    uint32_t peer_count;
    size_t text_length;

    /* Each holds twice the records of the one before, which stays for those who point into it. */
    void *mappings[FR_BOARD_MAPPINGS];
    unsigned mapping_count;
} fr_board;

/* The caller zeroes it, opens it, fills in the header if there is one, and publishes that. */
void fr_board_open(fr_board *board);
void fr_board_publish(fr_board *board);
void fr_board_close(fr_board *board);

static inline ferrule_board_peer_t *fr_board_peer(const fr_board *board, uint32_t index)
{
    return (ferrule_board_peer_t *)((char *)board->shown + FERRULE_BOARD_PEERS_AT) + index;
}

/* Returns the index of a new record, which is all zeros; or FERRULE_BOARD_NO_PEER. */
uint32_t fr_board_add_peer(fr_board *board);

/* Finds or adds a string. It is the empty one if `text` is null, or if there is no room. */
ferrule_board_text_t fr_board_text(fr_board *board, const char *text);

#endif
