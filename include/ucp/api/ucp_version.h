/* The level of UCP that these headers describe. Ferrule's own release is ferrule_version(). */
#ifndef FERRULE_UCP_UCP_VERSION_H
#define FERRULE_UCP_UCP_VERSION_H

#define UCP_API_MAJOR 1
#define UCP_API_MINOR 22

/* Packs a level into one number that #if can compare. */
#define UCP_VERSION_MAJOR_SHIFT 24
#define UCP_VERSION_MINOR_SHIFT 16
#define UCP_VERSION(major, minor) \
    ((major) * (1 << UCP_VERSION_MAJOR_SHIFT) + (minor) * (1 << UCP_VERSION_MINOR_SHIFT))

#define UCP_API_VERSION UCP_VERSION(UCP_API_MAJOR, UCP_API_MINOR)

#endif
