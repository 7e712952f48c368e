/* The ABI versions in Ferrule's own modules. Unlike a plug-in, each is tied to one release. */
#ifndef FR_BASE_MODULE_STAMPS_H
#define FR_BASE_MODULE_STAMPS_H

#define FR_FABRIC_INTERFACE "ofi " FERRULE_VERSION
#define FR_CUDA_INTERFACE "cuda " FERRULE_VERSION
#define FR_BOOTSTRAP_MODULE_INTERFACE "bootstrap of Ferrule " FERRULE_VERSION

#endif
