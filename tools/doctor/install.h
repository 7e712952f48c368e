/* Commands for the tool that installed a package. Each is null if there is none to be trusted. */
#ifndef DOCTOR_INSTALL_H
#define DOCTOR_INSTALL_H

#include "packages.h"

/* Installs the same release again. */
const char *install_afresh(const package *spoilt);

/* Installs the package's requirements, if the library seems to be from one that is absent. */
const char *install_requirement(const package *dependent, const char *library);

#endif
