#include "transport/home.h"

#include <sys/eventfd.h>

void fr_home_ring_bell(const fr_home *home)
{
    eventfd_write(home->bell.fd, 1);
}

fr_greeting fr_home_hello(const fr_home *home, const fr_contact *peer, uint64_t pair)
{
    fr_greeting hello = fr_greeting_make(FR_GREET_HELLO, &home->self);
    hello.target = peer->who.id;
    hello.secret = peer->secret;
    hello.pair = pair;
    return hello;
}

bool fr_home_trusts(const fr_home *home, const fr_greeting *greeting)
{
    uint64_t secret = greeting->pair & FR_CLIENT_PAIR ? home->call_secret : home->secret;
    return fr_greeting_is(greeting, FR_GREET_HELLO) &&
           ((greeting->target ^ home->self.id) | (greeting->secret ^ secret)) == 0;
}
