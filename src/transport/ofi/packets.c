/*
 * Frames are copied into packets, so the provider never sees the application's memory. A frame
 * counts as written when its last packet is committed: as it is posted, if it is sure to leave with
 * no more help from this process, and otherwise when it has completed.
 */
#include <errno.h>
#include <string.h>

#include "base/copy.h"
#include "transport/ofi/ofi.h"

enum {
    HEADER = sizeof(fr_ofi_header),
    BURST_WRITES = 2,
};

static fr_ofi_packet *packet_at(fr_list *node)
{
    return fr_container_of(node, fr_ofi_packet, work.node);
}

static fr_ofi_header header_of(const fr_ofi_packet *packet)
{
    fr_ofi_header header;
    memcpy(&header, packet->bytes, HEADER);
    return header;
}

static bool is_open(const fr_ofi_link *link)
{
    return !link->link.connecting && !fr_ofi_is_ending(link);
}

/*
 * With a software provider the sender cannot see the kernel's buffers, so its flush or close waits
 * for this end to confirm what has arrived. That is done unasked, since this program may make no
 * more progress once it has received all that it wants.
 */
static bool owes_confirmation(const fr_ofi_link *link)
{
    return !link->ofi->traits->autonomous &&
           link->bytes_begun - link->bytes_reported > FR_OFI_SURELY_BUFFERED;
}

/* Sending */

static void count_sent(fr_ofi_link *link, size_t length)
{
    link->packets_sent++;
    link->link.sent += length;
}

/* Packets are committed in order, each once. A bare header has no place in that order. */
static void commit(fr_ofi_link *link, const fr_ofi_packet *packet)
{
    if (packet->length == HEADER || header_of(packet).sequence != link->packets_committed)
        return;
    link->frames_done += packet->frames;
    link->packets_committed++;
}

/*
 * A provider passes on a packet of its inject size while that is being posted, with two exceptions.
 * Its first may have to wait for a handshake of the provider's own. And once the peer's buffers
 * are full, whether the kernel's or those of EFA or Slingshot, it takes progress here to go on.
 * Cards have more of those, which keeps a stream going while a confirmation is on its way. A
 * software provider has one socket for all that goes to a worker, so the link must have it alone.
 */
static bool leaves_unaided(const fr_ofi_link *link, size_t length, uint64_t sent_after)
{
    const fr_fabric_traits *traits = link->ofi->traits;
    if (traits->autonomous)
        return true;
    if (length > traits->inject_size || !link->packets_completed)
        return false;
    if (traits->hardware)
        return sent_after <= link->bytes_confirmed + 2 * FR_OFI_SURELY_BUFFERED;
    return sent_after <= link->bytes_confirmed + FR_OFI_SURELY_BUFFERED && link->peer->links == 1 &&
           fr_list_empty(&link->copies) && fr_list_empty(&link->grants) && !link->striping.messages;
}

static void lose_packet(fr_ofi_link *link, int error)
{
    if (!link->link.connecting) /* a probe is sent again */
        fr_ofi_fail(link, UCS_ERR_CONNECTION_RESET, "the fabric has failed: %s",
                    link->ofi->ops->error_text(error));
}

static bool post(fr_ofi_link *link, fr_ofi_packet *packet)
{
    fr_ofi *ofi = link->ofi;
    fr_fabric_operation send = {link->peer->address, packet->bytes, packet->length, packet->mr,
                                &packet->work.context};
    fr_assert(!packet->posted);
    int error = ofi->ops->send(ofi->fabric, &send);
    packet->posted = !error;
    if (!error)
        link->bytes_reported = header_of(packet).bytes_begun;
    if (error == -EAGAIN)
        fr_ofi_retry_later(link);
    else if (error)
        lose_packet(link, error);
    return !error;
}

/* For the last packet of the stream, which has been counted as sent. */
static void commit_if_sure(fr_ofi_link *link, const fr_ofi_packet *packet)
{
    if (leaves_unaided(link, packet->length, link->link.sent))
        commit(link, packet);
}

/* Only the last packet can be one that the provider had no room for. */
static fr_ofi_packet *unposted_packet(fr_ofi_link *link)
{
    fr_ofi_packet *last = link->packets_in_flight ? packet_at(link->in_flight.prev) : NULL;
    return last && !last->posted ? last : NULL;
}

/* The limit bounds the packets that a stopped peer holds, and fits its reorder queue. */
static bool is_at_limit(const fr_ofi_link *link)
{
    return link->packets_in_flight > link->ofi->traits->receive_depth / 4;
}

static fr_ofi_packet *begin_packet(fr_ofi_link *link)
{
    if (is_at_limit(link) || unposted_packet(link))
        return NULL;
    fr_ofi_packet *packet = fr_ofi_take_packet(link->ofi);
    if (!packet) {
        link->short_of_packets = true;
        fr_ofi_retry_later(link);
        return NULL;
    }
    packet->work.kind = FR_OFI_SEND;
    packet->work.link = link;
    packet->length = HEADER;
    packet->frames = 0;
    packet->posted = packet->complete = false;
    fr_ofi_header header = {link->peer_id, link->peer_key, link->packets_sent, link->packets_begun,
                            link->bytes_begun};
    memcpy(packet->bytes, &header, HEADER);
    fr_list_append(&link->in_flight, &packet->work.node);
    link->packets_in_flight++;
    return packet;
}

static void drop_packet(fr_ofi_link *link, fr_ofi_packet *packet)
{
    fr_list_remove(&packet->work.node);
    link->packets_in_flight--;
    fr_ofi_return_packet(link->ofi, packet);
}

/* Copies the frame's bytes from `offset` on, as far as they fit. Returns how many. */
static size_t pack(char *to, size_t room, const fr_frame *frame, size_t offset)
{
    size_t length = fr_min(room, frame->head_length + frame->body_length - offset);
    fr_frame piece = fr_frame_piece(frame, offset, length);
    fr_copy(to, piece.head, piece.head_length);
    if (piece.body)
        fr_copy(to + piece.head_length, piece.body, piece.body_length);
    return length;
}

/* Skips what the link has `written` of the first frame. Returns how many frames it ends. */
static unsigned fill(fr_ofi_link *link, fr_ofi_packet *packet, const fr_frame *frames,
                     unsigned count)
{
    size_t size = link->ofi->traits->packet_size, *written = &link->link.written;
    for (; packet->frames < count; packet->frames++) {
        const fr_frame *frame = &frames[packet->frames];
        uint64_t total = frame->head_length + frame->body_length;
        if (!*written) {
            if (size - packet->length < FR_PREFIX_SIZE + fr_min(total, FR_FIRST_PIECE))
                break;
            memcpy(packet->bytes + packet->length, &total, FR_PREFIX_SIZE);
            packet->length += FR_PREFIX_SIZE;
        }
        size_t packed =
            pack(packet->bytes + packet->length, size - packet->length, frame, *written);
        packet->length += packed;
        *written += packed;
        if (*written < total)
            break;
        *written = 0;
    }
    return packet->frames;
}

/* Posts the frames that follow the taken ones, as far as there are packets. Returns how many. */
static unsigned post_frames(fr_ofi_link *link, const fr_frame *frames, unsigned count)
{
    unsigned taken = 0;
    for (fr_ofi_packet *packet; taken < count && is_open(link) && (packet = begin_packet(link));) {
        taken += fill(link, packet, frames + taken, count - taken);
        count_sent(link, packet->length);
        if (post(link, packet))
            commit_if_sure(link, packet);
    }
    link->link.taken += taken;
    return taken;
}

/*
 * A software provider has usually finished by the time a send returns, so polling it at once lets
 * the frame complete at once. In a burst that is left to the next progress call.
 */
static bool is_worth_asking(fr_ofi_link *link, bool in_burst)
{
    unsigned pass = link->ofi->transport.transports->pass;
    if (link->burst_pass != pass)
        link->burst = 0;
    link->burst_pass = pass;
    return link->packets_committed != link->packets_sent &&
           (!in_burst || link->burst++ < BURST_WRITES);
}

/* Packets that the provider has finished with are free for the rest of a long frame or burst. */
void fr_ofi_write_ahead(fr_link *base, const fr_frame *frame)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    while (!post_frames(link, frame, 1)) {
        unsigned in_flight = link->packets_in_flight;
        fr_ofi_collect_sent(link->ofi);
        if (link->packets_in_flight == in_flight)
            break;
    }
}

unsigned fr_ofi_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    uint32_t sent_before = link->packets_sent;
    if (in_burst && is_open(link))
        fr_ofi_write_ahead(base, frames);
    else if (is_at_limit(link) && link->packets_committed == link->packets_sent)
        fr_ofi_collect_sent(link->ofi); /* nothing has asked after those yet */
    if (base->taken < count)
        post_frames(link, frames + base->taken, count - base->taken);
    if (link->packets_sent != sent_before && is_worth_asking(link, in_burst))
        fr_ofi_collect_sent(link->ofi);
    fr_assert(link->frames_done <= base->taken);
    unsigned done = (unsigned)fr_min(link->frames_done, count);
    link->frames_done -= done;
    base->taken -= done;
    base->blocked =
        done < count && (link->packets_in_flight || !is_open(link) || link->short_of_packets);
    return done;
}

size_t fr_ofi_send_limit(const fr_fabric_traits *traits)
{
    size_t limit = traits->packet_size / 2;
    return traits->autonomous ? limit : traits->hardware ? fr_min(limit, traits->inject_size) : 0;
}

/*
 * fi_inject() is not used, since it gives no completion, and a flush needs one. A frame is taken
 * only if it can be committed at once, or in software if it is a bare head.
 */
bool fr_ofi_send(fr_link *base, const void *head, size_t head_length, const void *body,
                 size_t body_length)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    const fr_fabric_traits *traits = link->ofi->traits;
    fr_frame frame = {head, head_length, body, body_length, false};
    size_t length = HEADER + FR_PREFIX_SIZE + head_length + body_length;
    if (!is_open(link) || base->barrier || length > traits->packet_size)
        return false;
    if ((body_length || traits->hardware) && (link->packets_committed != link->packets_sent ||
                                              !leaves_unaided(link, length, base->sent + length)))
        return false;
    fr_ofi_packet *packet = begin_packet(link);
    if (!packet)
        return false;
    fill(link, packet, &frame, 1);
    fr_assert(packet->frames == 1);
    packet->frames = 0; /* it is not in the owner's queue */
    if (!post(link, packet)) {
        drop_packet(link, packet);
        return false;
    }
    count_sent(link, length);
    commit_if_sure(link, packet);
    return true;
}

/* Sends a probe or a confirmation. Returns false if it is to be tried again. */
bool fr_ofi_send_header(fr_ofi_link *link)
{
    fr_ofi_packet *packet = begin_packet(link);
    if (packet && !post(link, packet))
        drop_packet(link, packet);
    return packet && packet->posted;
}

void fr_ofi_packet_sent(fr_ofi *ofi, fr_ofi_packet *packet, int error)
{
    fr_ofi_link *link = packet->work.link;
    if (!link) {
        fr_ofi_return_packet(ofi, packet);
        return;
    }
    if (error && packet->length > HEADER) {
        lose_packet(link, error);
        packet->length = HEADER; /* so that neither it nor any later one is committed */
    }
    packet->complete = true;
    while (link->packets_in_flight && (packet = packet_at(link->in_flight.next))->complete) {
        commit(link, packet);
        if (packet->length > HEADER && header_of(packet).sequence == link->packets_completed) {
            link->packets_completed++;
            link->bytes_completed += packet->length;
        }
        drop_packet(link, packet);
    }
    link->link.blocked = link->link.connecting;
    if (!is_open(link) || owes_confirmation(link))
        fr_ofi_schedule(link);
}

/* A peer that closes the link has had all that it wants, though it may not have said so. */
bool fr_ofi_has_delivered(fr_link *base, uint64_t sent)
{
    const fr_ofi_link *link = (fr_ofi_link *)base;
    bool is_buffered =
        link->ofi->traits->autonomous || sent <= link->bytes_confirmed + FR_OFI_SURELY_BUFFERED;
    return sent <= link->bytes_confirmed || (sent <= link->bytes_completed && is_buffered) ||
           base->peer_left;
}

/* Receiving */

static bool reject(fr_ofi_link *link, const char *cause)
{
    fr_ofi_fail(link, UCS_ERR_IO_ERROR, "%s", cause);
    link->corrupt = true;
    return true;
}

/* A reply can arrive before its request's completion, but the owner must see them in order. */
static void catch_up(fr_ofi_link *link, uint32_t packets_begun)
{
    for (fr_list *at = link->in_flight.next;
         at != &link->in_flight && (int32_t)(packets_begun - link->packets_committed) > 0;
         at = at->next)
        commit(link, packet_at(at));
    if (link->frames_done) {
        link->link.blocked = false;
        link->link.events->written(link->link.owner, link->frames_done);
    }
}

/* Returns false if the owner refuses a frame. */
static bool deliver(fr_ofi_link *link, fr_ofi_packet *packet)
{
    size_t end = packet->length;
    if (link->packets_begun == link->packets_received) {
        link->packets_begun++;
        link->bytes_begun += end;
        if (owes_confirmation(link))
            fr_ofi_schedule(link);
    }
    catch_up(link, header_of(packet).packets_begun);
    fr_stream_stop stop =
        fr_framing_deliver(&link->link, packet->bytes, &packet->taken, end, &(uint64_t){0});
    if (stop == FR_STREAM_REFUSED)
        return false;
    if (packet->taken < end)
        return reject(link, "it sent a malformed packet");
    link->packets_received++;
    return true;
}

static bool can_deliver(const fr_ofi_link *link)
{
    return link->owned && !link->link.connecting && !link->withdrawn && !link->corrupt;
}

static void add_to_reorder_queue(fr_ofi_link *link, fr_ofi_packet *packet)
{
    uint32_t ahead = header_of(packet).sequence - link->packets_received;
    fr_list *place = link->reorder_queue.prev;
    while (place != &link->reorder_queue &&
           header_of(packet_at(place)).sequence - link->packets_received > ahead)
        place = place->prev;
    fr_list_insert_after(place, &packet->work.node);
    link->reorder_length++;
    fr_ofi_schedule(link);

    /* One link must not keep every buffer while it waits for a packet that will never come. */
    if (link->reorder_length > link->ofi->traits->receive_depth / 2 &&
        header_of(packet_at(link->reorder_queue.next)).sequence != link->packets_received)
        reject(link, "the fabric has lost a packet");
}

void fr_ofi_packet_received(fr_ofi *ofi, fr_ofi_packet *packet)
{
    fr_ofi_header header = packet->length >= HEADER ? header_of(packet) : (fr_ofi_header){0};
    fr_ofi_link *link = fr_id_find(&ofi->ids, header.link);
    bool genuine = link && link->key == header.key;
    if (genuine && !ofi->traits->autonomous)
        link->bytes_confirmed = fr_max(link->bytes_confirmed, header.bytes_begun);
    if (!genuine || link->corrupt) {
        /* It is for a link that has gone or is corrupt, or has the wrong key. */
    } else if (link->withdrawn) {
        fr_ofi_schedule(link); /* it may have been waiting for this confirmation */
    } else if (packet->length == HEADER) {
        link->probe_arrived = true;
        fr_ofi_schedule(link);
    } else {
        packet->taken = HEADER;
        link->quiet_since = 0;
        if (fr_unlikely(link->reorder_length || !can_deliver(link) ||
                        header.sequence != link->packets_received || !deliver(link, packet))) {
            add_to_reorder_queue(link, packet);
            return;
        }
    }
    fr_ofi_post_receive(ofi, packet);
}

void fr_ofi_clear_reorder_queue(fr_ofi_link *link)
{
    for (; link->reorder_length; link->reorder_length--)
        fr_ofi_post_receive(link->ofi, packet_at(fr_list_shift(&link->reorder_queue)));
}

bool fr_ofi_is_stalled(const fr_ofi_link *link)
{
    return link->reorder_length && can_deliver(link) &&
           header_of(packet_at(link->reorder_queue.next)).sequence == link->packets_received;
}

/* Servicing */

static unsigned drain_reorder_queue(fr_ofi_link *link)
{
    unsigned count = 0;
    for (; fr_ofi_is_stalled(link); count++) {
        fr_ofi_packet *packet = packet_at(link->reorder_queue.next);
        if (!deliver(link, packet)) {
            fr_ofi_schedule(link);
            break;
        }
        fr_list_remove(&packet->work.node);
        link->reorder_length--;
        fr_ofi_post_receive(link->ofi, packet);
    }
    if (link->corrupt || link->withdrawn)
        fr_ofi_clear_reorder_queue(link);
    return count;
}

unsigned fr_ofi_service_packets(fr_ofi_link *link)
{
    fr_ofi_packet *unposted = unposted_packet(link);
    bool freed = link->short_of_packets;
    link->short_of_packets = false;
    if (unposted && !is_open(link))
        drop_packet(link, unposted);
    else if (unposted && (freed = post(link, unposted)))
        commit_if_sure(link, unposted);
    if (freed)
        link->link.blocked = link->link.connecting;
    unsigned count = freed + drain_reorder_queue(link);
    if (owes_confirmation(link) && is_open(link))
        fr_ofi_send_header(link);
    return count;
}
