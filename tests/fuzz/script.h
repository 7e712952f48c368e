/*
 * An input as a conversation: a byte that sets the scene, and then steps. In each, either the
 * victim acts or the peer speaks. Only the way of speaking differs between targets.
 */
#ifndef FUZZ_SCRIPT_H
#define FUZZ_SCRIPT_H

#include "peer.h"

enum {
    SCENE_SHM = 1 << 0,
    SCENE_CROSSED = 1 << 1, /* the victim has dialled too, so there is a second link, over TCP */
    SCENE_LOWER_ID = 1 << 2,
    SCENE_SMALL_BUDGET = 1 << 3,
    SCENE_BUSY = 1 << 4, /* requests of every kind are outstanding from the start */
};

/* A step's first byte. Those below STEP_ACT that are not named here are STEP_SPEAK too. */
enum {
    STEP_SPEAK,
    STEP_SWITCH_LINKS,
    STEP_DRAIN,
    STEP_HANG_UP,
    STEP_ACT = 128, /* plus the action; the shape follows */
};

typedef struct {
    unsigned scenes_on, scenes_off; /* bits that the input does not get to choose */
    void (*speak)(peer_link *link, input *in);
    /* Adds to a seed what makes `speak` send this frame. The body is filler. */
    void (*seed_frame)(const void *head, size_t head_length, size_t body_length);
} dialect;

void run_script(const dialect *speech, input *in);

/* Writes well-formed conversations that between them use every kind of frame. */
void seed_scripts(const dialect *speech);

#endif
