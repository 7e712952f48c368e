/*
 * The level of UCT, the layer beneath UCP in UCX. Ferrule has none, but Open MPI's configure takes
 * this file as the sign of a usable UCX.
 *
 * The numbers keep Open MPI from building btl/uct, which needs all of UCT. Open MPI 5 leaves it
 * out if the major number is below 1, and Open MPI 4 if the minor number is above 8.
 */
#ifndef FERRULE_UCT_VERSION_H
#define FERRULE_UCT_VERSION_H

#define UCT_VERNO_MAJOR 0
#define UCT_VERNO_MINOR 22
#define UCT_VERNO_PATCH 0
#define UCT_VERNO_STRING "0.22.0"

#endif
