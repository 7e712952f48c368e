#include "line.h"

#include <string.h>
#include <unistd.h>

enum {
    MOST_REMEMBERED = FR_MIB, /* of the victim's stream */
    LONGEST_QUEUED = 70000,   /* of one record */
};

typedef struct {
    uint64_t prefix;
    fr_wire_tag head;
} message_head;

static struct {
    uint64_t offsets[STREAM_MESSAGES + 1];
    char bytes[STREAM_MESSAGES * (sizeof(message_head) + LONGEST_MESSAGE)];
} ours;

static struct {
    uint64_t key;
    size_t end;
    char bytes[MOST_REMEMBERED];
    bool known[MOST_REMEMBERED + 1];
} theirs;

static uint64_t offered;

/* The peer's stream */

static void compose_stream(void)
{
    static const size_t lengths[] = {8, 100, 0, 3000, 9, LONGEST_MESSAGE, 41, 6000};
    size_t at = 0;
    for (unsigned number = 0; number < STREAM_MESSAGES; number++) {
        size_t length = lengths[number % fr_count_of(lengths)];
        message_head head = {sizeof head.head + length, {{.type = FR_FRAME_TAG}, number}};
        memcpy(ours.bytes + at, &head, sizeof head);
        for (at += sizeof head; length > 0; length--, at++)
            ours.bytes[at] = (char)fr_mix(at);
        ours.offsets[number + 1] = at;
    }
}

uint64_t message_offset(unsigned number)
{
    if (!ours.offsets[STREAM_MESSAGES])
        compose_stream();
    return ours.offsets[number];
}

void require_message(unsigned number, ucp_tag_t tag, const void *data, size_t length)
{
    require(number < STREAM_MESSAGES && tag == number);
    uint64_t begin = message_offset(number) + sizeof(message_head);
    require(begin + length == message_offset(number + 1) && begin + length <= offered);
    require(memcmp(data, ours.bytes + begin, length) == 0);
}

void lines_begin(uint64_t key)
{
    memset(theirs.known, 0, theirs.end);
    theirs.key = key;
    theirs.end = offered = 0;
}

uint64_t lines_offered(void)
{
    return offered;
}

uint64_t lines_heard(void)
{
    return (uint64_t)((bool *)memchr(theirs.known, false, sizeof theirs.known) - theirs.known);
}

/* Sending */

void line_open(line *self, int fd, bool accepted)
{
    memset(self, 0, offsetof(line, out.bytes));
    memset(&self->in, 0, sizeof self->in);
    self->fd = fd;
    self->accepted = accepted;
    self->here = fr_route_of_socket(fd, false);
    self->there = fr_route_of_socket(fd, true);
}

void line_queue(line *self, const void *bytes, size_t length)
{
    self->sealed |= length > LINE_ROOM - self->out.to;
    if (self->sealed)
        return;
    memcpy(self->out.bytes + self->out.to, bytes, length);
    self->out.to += length;
}

void line_queue_record(line *self, const fr_tcp_record *record)
{
    uint64_t end = message_offset(STREAM_MESSAGES), begin = fr_min(record->offset, end);
    size_t length = fr_min(fr_min(record->length, LONGEST_QUEUED), end - begin);
    line_queue(self, record, sizeof *record);
    line_queue(self, ours.bytes + begin, length);
    if (self->has_shown_key && !self->sealed)
        offered = fr_max(offered, begin + length);
    self->sealed |= length < record->length;
}

void line_send(line *self, size_t most)
{
    size_t length = fr_min(most, self->out.to - self->out.from);
    ssize_t sent = length ? send(self->fd, self->out.bytes + self->out.from, length,
                                 MSG_DONTWAIT | MSG_NOSIGNAL)
                          : 0;
    self->out.from += sent > 0 ? (size_t)sent : 0;
    if (self->out.from == self->out.to)
        self->out.from = self->out.to = 0;
}

void line_close(line *self, bool resets)
{
    if (self->fd < 0)
        return;
    setsockopt(self->fd, SOL_SOCKET, SO_LINGER, &(struct linger){resets, 0}, sizeof(struct linger));
    close(self->fd);
    self->fd = -1;
}

/* Reading */

/* A byte that is sent again must be what it was the first time. */
static void hear_stream(uint64_t offset, const char *bytes, size_t length)
{
    size_t begin = fr_min(offset, MOST_REMEMBERED), end = fr_min(begin + length, MOST_REMEMBERED);
    for (size_t at = begin; at < fr_min(end, theirs.end); at++)
        require(!theirs.known[at] || theirs.bytes[at] == bytes[at - begin]);
    memcpy(theirs.bytes + begin, bytes, end - begin);
    memset(theirs.known + begin, true, end - begin);
    theirs.end = fr_max(theirs.end, end);
}

static size_t head_length(const line *self)
{
    const fr_greeting *greeting = &self->in.head.opening.greeting;
    if (self->in.have < sizeof(uint64_t))
        return sizeof(uint64_t);
    if (self->in.head.magic != FR_MAGIC)
        return sizeof(fr_tcp_record);
    bool is_introduced = greeting->kind == FR_GREET_HELLO ||
                         (greeting->kind == FR_GREET_WELCOME && self->has_called);
    return is_introduced ? sizeof(fr_opening) : sizeof(fr_greeting);
}

/* A caller that has not shown the key must learn neither the victim's nor anything of the link. */
static void hear_head(line *self)
{
    const fr_tcp_record *record = &self->in.head.record;
    bool may_learn = self->accepted || self->has_shown_key;
    self->in.have = 0;
    if (self->in.head.magic == FR_MAGIC) {
        self->has_called = false;
        self->is_probed = self->in.head.opening.greeting.kind == FR_GREET_PROBE;
        require(may_learn || self->in.head.opening.greeting.secret != theirs.key);
        return;
    }
    require(may_learn && record->length <= FR_LONGEST_TCP_RECORD);
    require(record->offset >= self->in.offset && record->received <= offered);
    self->in.offset = record->offset;
    self->in.left = record->length;
}

static size_t hear(line *self, const char *bytes, size_t length)
{
    if (self->in.left) {
        length = fr_min(length, self->in.left);
        hear_stream(self->in.offset, bytes, length);
        self->in.offset += length;
        self->in.left -= length;
        return length;
    }
    length = fr_min(length, head_length(self) - self->in.have);
    memcpy((char *)&self->in.head + self->in.have, bytes, length);
    self->in.have += length;
    if (self->in.have == head_length(self))
        hear_head(self);
    return length;
}

void line_read(line *self)
{
    static char bytes[64 * FR_KIB];
    for (ssize_t got; (got = recv(self->fd, bytes, sizeof bytes, MSG_DONTWAIT)) > 0;) {
        for (size_t at = 0; at < (size_t)got;)
            at += hear(self, bytes + at, (size_t)got - at);
    }
}
