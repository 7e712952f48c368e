/* Which kind of processor this is, for tuning that suits only some. */
#ifndef FR_BASE_PROCESSOR_H
#define FR_BASE_PROCESSOR_H

#include <stdbool.h>

/* Any generation of AMD's Zen. */
bool fr_processor_is_zen(void);

#endif
