/*
 * The peer's end of one TCP connection of a link. What the peer says is queued, so that it can be
 * sent in any pieces and cut anywhere. What the victim says is checked as it is read.
 *
 * The peer's stream is fixed: tagged messages that are numbered from zero. A record always holds
 * the true bytes for its offset, so whatever the records do, the victim must get just those.
 */
#ifndef FUZZ_LINE_H
#define FUZZ_LINE_H

#include "peer.h"

enum {
    LONGEST_MESSAGE = 20000,
    STREAM_MESSAGES = 120,
    LINE_ROOM = 160 * FR_KIB,
};

typedef struct {
    int fd; /* negative while there is no connection */
    fr_route here, there;
    bool accepted;      /* the victim made it */
    bool has_shown_key; /* a greeting with the right key has been queued */
    bool has_called;    /* so the victim's next greeting, if a welcome, has an introduction */
    bool is_probed;
    bool sealed; /* its last record is too long to finish, so nothing may follow */

    struct {
        size_t from, to;
        char bytes[LINE_ROOM];
    } out;

    struct {
        union {
            uint32_t magic;
            fr_tcp_record record;
            fr_opening opening;
        } head;
        size_t have;
        uint64_t offset, left; /* of the record that is being read */
    } in;
} line;

/* Forgets what earlier inputs have sent and heard. `key` is the one that the victim shows. */
void lines_begin(uint64_t key);

/* The end of the furthest record that has followed the right key. */
uint64_t lines_offered(void);

/* How much of the victim's stream has been heard with no gap. */
uint64_t lines_heard(void);

/* Where a message of the peer's stream begins. STREAM_MESSAGES gives the stream's end. */
uint64_t message_offset(unsigned number);
void require_message(unsigned number, ucp_tag_t tag, const void *data, size_t length);

void line_open(line *self, int fd, bool accepted);
void line_queue(line *self, const void *bytes, size_t length);
void line_queue_record(line *self, const fr_tcp_record *record);
void line_send(line *self, size_t most);
void line_read(line *self);
void line_close(line *self, bool resets);

#endif
