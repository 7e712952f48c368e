/* The stamp of Ferrule's own bootstrap modules. Unlike a plug-in's, it ties them to a release. */
#ifndef FR_BOOTSTRAP_MODULE_H
#define FR_BOOTSTRAP_MODULE_H

#include <ferrule/bootstrap_plugin.h>

#define FR_BOOTSTRAP_MODULE_INTERFACE FERRULE_BOOTSTRAP_INTERFACE " of Ferrule " FERRULE_VERSION

#endif
