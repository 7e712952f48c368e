/*
 * Catching a role that has decided on a cross-process copy, and has yet to make it. A program that
 * links long_copy.c has its own process_vm_readv() and process_vm_writev().
 */
#ifndef RESILIENCE_LONG_COPY_H
#define RESILIENCE_LONG_COPY_H

#include "harness.h"

/* Runs `action` once, just before this process's next copy of 4 KiB or more. */
void before_long_copy(role *me, void (*action)(role *me));

bool long_copy_was_caught(void);

#endif
