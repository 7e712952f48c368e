/* Where this copy of Ferrule is installed. Failures are reported here and return null. */
#ifndef FERRULE_TOOLS_PREFIX_H
#define FERRULE_TOOLS_PREFIX_H

/* The folder that holds bin/ferrule, with links resolved. The caller frees it. */
char *prefix_find(void);

/*
 * A name for the same folder that needs no quoting. LD_PRELOAD and Open MPI split their lists at
 * spaces or colons and offer no escape, so an awkward path gets a symbolic link in the user's
 * cache. The caller frees the name.
 */
char *prefix_find_plain(void);

#endif
