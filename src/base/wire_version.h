#ifndef FR_BASE_WIRE_VERSION_H
#define FR_BASE_WIRE_VERSION_H

/* Covers everything that peers exchange: addresses, keys, greetings, rings and frames. */
#define FR_WIRE_VERSION 9

#endif
