/* Open MPI's parameters, as its user and its site have set them. The caller frees every result. */
#ifndef FERRULE_TOOLS_RUN_MCA_H
#define FERRULE_TOOLS_RUN_MCA_H

#include <stdbool.h>

/* The folder of the site's files, for the Open MPI that `program` most likely uses; or null. */
char *mca_site_folder(const char *program);

/* The value in the environment or in a file of the user's, or null. */
char *mca_users_value(const char *site_folder, const char *name);

/* The value in the site's file, or null if it has none or Open MPI will not read that file. */
char *mca_sites_value(const char *site_folder, const char *name);

/* The value that the files of the user or the site give to Open MPI 5's launcher, or null. */
char *mca_launchers_value(const char *site_folder, const char *name);

#endif
