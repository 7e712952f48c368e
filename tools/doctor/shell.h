/* Quoting for commands that the user will paste. */
#ifndef DOCTOR_SHELL_H
#define DOCTOR_SHELL_H

/* A word that a shell takes for exactly this text, and that inert() leaves as it is. */
const char *shell_word(const char *text);

#endif
