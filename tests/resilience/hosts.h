/* Two roles as hosts, the cables between them, and the faults that their connections meet. */
#ifndef RESILIENCE_HOSTS_H
#define RESILIENCE_HOSTS_H

#include "measure.h"
#include "messages.h"
#include "mixture.h"
#include "resets.h"
#include "sandbox.h"
#include "server.h"

#define HOSTS .apart = true, .bare = true, .features = MIXTURE_FEATURES
#define WATCHFUL_HOSTS HOSTS, .peer_errors = true

enum {
    MOST_DESCRIPTORS = 64,
    LISTENER_PORT = 7100 /* every test has networks of its own */
};

ucs_sock_addr_t address_of(const char *ip, uint16_t port);
void await_cable(int cable); /* the kernel may take a second to say that one works */

/* Building. All of these are collective. */

/* Cable n is called wireN, and has 10.(n + 1).0.(rank + 1)/24. With none, the roles share a host.
 */
void build_hosts(role *me, int cables);
void connect_by_address(role *me);
void connect_by_listener(role *me, const char *listen_at, const char *call, bool keep_listener);

/* Checks that no endpoint has failed, and shuts down. */
void part(role *me);

/* Faults */

void require_nftables(void);
void drop_arriving(const char *packets);      /* in nft's words */
void limit_rate(int cable, const char *rate); /* of what this host sends, in tc's words */
void silence_cable(role *me, int cable);      /* what this host sends there vanishes */
void restore_cable(role *me, int cable);

/* Collective: verified traffic goes on until threads at both hosts have made that many resets. */
void mix_through_resets(role *me, unsigned resets);

/* Observing */

size_t bytes_sent_on(int cable);
unsigned count_connections(void); /* this process's connected TCP sockets */
void await_connections(role *me, unsigned count);
bool has_logged(const char *part); /* looks at the output without taking it */

/* Takes the output, whose every line must say that a link has resumed, and counts the lines. */
unsigned take_resumes(void);

#endif
