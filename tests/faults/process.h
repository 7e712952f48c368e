/* The surroundings of a test process. */
#ifndef FAULTS_PROCESS_H
#define FAULTS_PROCESS_H

unsigned count_descriptors(void);

/* Leaves this process with loopback only. If it cannot, exits with ctest's code for a skip. */
void enter_private_network(void);

#endif
