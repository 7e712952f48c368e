/* An active-message handler that keeps a copy of everything it is given. */
#ifndef HARNESS_INBOX_H
#define HARNESS_INBOX_H

#include "messages.h"

enum {
    MAX_LETTERS = 512
};

typedef struct {
    void *header, *data;
    size_t header_length, length;
    uint64_t attributes;
    ucp_ep_h reply_ep;
    void *fetch; /* the request that brings the data of a rendezvous */
} letter;

typedef struct {
    ucp_worker_h worker;
    letter letters[MAX_LETTERS];
    size_t arrived, taken;
} inbox;

void set_handler(role *me, unsigned id, uint32_t flags, ucp_am_recv_callback_t handler, void *arg);
inbox *open_inbox(role *me, unsigned id);

/* Header and data are patterns, seeded by their lengths. */
ucs_status_ptr_t start_letter(ucp_ep_h ep, unsigned id, size_t header_length, size_t length,
                              uint32_t flags);
const letter *expect_letter(role *me, inbox *box, size_t header_length, size_t length);

bool is_rendezvous(const letter *received);

#endif
