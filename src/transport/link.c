#include "transport/transport.h"

const char *fr_link_name(const fr_link *link)
{
    return link->transport->ops->name;
}

void fr_link_close(fr_link *link, uint64_t frames_received)
{
    link->transport->frames_received += frames_received;
    link->ops->close(link);
}
