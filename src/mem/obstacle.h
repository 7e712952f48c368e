/* Telling the user why copies between two devices of one host go through its memory. */
#ifndef FR_MEM_OBSTACLE_H
#define FR_MEM_OBSTACLE_H

#include "mem/export.h"

/* Warns, once for each cause in a process. It accepts whatever a peer may have sent. */
void fr_ipc_obstacle_report(fr_ipc_obstacle obstacle);

#endif
