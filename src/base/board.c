#include "base/board.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/system.h"

#define FIRST_PEERS 256

static_assert(sizeof(ferrule_board_t) <= FERRULE_BOARD_PEERS_AT, "the records follow it");

static size_t size_of_mapping(unsigned number)
{
    return FERRULE_BOARD_PEERS_AT + (FIRST_PEERS * sizeof(ferrule_board_peer_t) << number);
}

static bool grow(fr_board *board)
{
    size_t size = size_of_mapping(board->mapping_count);
    void *mapping = board->mapping_count < FR_BOARD_MAPPINGS && fr_memfd_grow(board->fd, size)
                        ? fr_memfd_map(board->fd, NULL, size)
                        : NULL;
    if (mapping)
        board->shown = board->mappings[board->mapping_count++] = mapping;
    return mapping;
}

void fr_board_open(fr_board *board)
{
    board->fd = fr_memfd_create_growing(FERRULE_BOARD_NAME);
    board->text_length = 1;
    if (board->fd >= 0 && grow(board))
        return;
    fr_diag("`ferrule inspect` will not see this worker: %s", fr_errno_text(errno));
    fr_fd_close(board->fd);
}

/* Anybody could have taken the name, on a host other than the collector's. */
static bool is_own_user(int fd)
{
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           peer.uid == geteuid();
}

static void give_to_collector(const fr_board *board, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof address.sun_path - 1);
    memcpy(address.sun_path + 1, name, length);
    int fd = fr_socket(AF_UNIX, SOCK_SEQPACKET);
    if (fd >= 0 &&
        connect(fd, (struct sockaddr *)&address,
                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length)) == 0 &&
        is_own_user(fd))
        fr_socket_send_descriptors(fd, "", 1, &board->fd, 1);
    fr_fd_close(fd);
}

void fr_board_publish(fr_board *board)
{
    board->shown->version = FERRULE_BOARD_VERSION;
    __atomic_store_n(&board->shown->magic, FERRULE_BOARD_MAGIC, __ATOMIC_RELEASE);
    const char *collector = getenv(FERRULE_BOARD_COLLECTOR);
    if (collector)
        give_to_collector(board, collector);
}

void fr_board_close(fr_board *board)
{
    if (!board->shown)
        return;
    __atomic_store_n(&board->shown->closed, 1, __ATOMIC_RELEASE);
    for (unsigned i = 0; i < board->mapping_count; i++)
        fr_memfd_unmap(board->mappings[i], size_of_mapping(i));
    fr_fd_close(board->fd);
}

uint32_t fr_board_add_peer(fr_board *board)
{
    if (!board->shown ||
        (board->peer_count == (uint32_t)FIRST_PEERS << (board->mapping_count - 1) && !grow(board)))
        return FERRULE_BOARD_NO_PEER;
    return board->peer_count++;
}

ferrule_board_text_t fr_board_text(fr_board *board, const char *text)
{
    if (!board->shown || !text)
        return 0;
    char *all = board->shown->text;
    size_t size = strlen(text) + 1;
    char *found = memmem(all, board->text_length, text, size);
    if (!found && size <= sizeof board->shown->text - board->text_length) {
        found = memcpy(all + board->text_length, text, size);
        board->text_length += size;
    }
    return found ? (ferrule_board_text_t)(found - all) : 0;
}
