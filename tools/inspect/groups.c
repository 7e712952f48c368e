/* Each worker starts as a group, and groups are merged on the strongest evidence first. */
#include "groups.h"

#include <stdlib.h>
#include <string.h>

/* There is one for each worker. The second half counts only in the head of a group. */
typedef struct member {
    const report_worker *worker;
    struct member *head, *next;
    size_t *rank_mark, *host_mark; /* shared by all with that rank, or on that host */

    size_t count;
    const char *job_name;
    int size;
    struct member *rival; /* the last group that was found to have some of the same ranks */
} member;

typedef struct {
    report *all;
    member *members;
    size_t count;
    size_t mark; /* a new one stands for an empty set of ranks and hosts */
} grouping;

/* Something that a member may have in common with others. */
typedef struct {
    const char *text, *more_text;
    int64_t number;
    member *owner;
} key;

static int compare_values(const key *a, const key *b)
{
    int order = ORDER(a->number, b->number);
    if (!order)
        order = strcmp(a->text, b->text);
    return order ? order : strcmp(a->more_text, b->more_text);
}

static int compare_keys(const void *left, const void *right)
{
    const key *a = left, *b = right;
    int order = compare_values(a, b);
    return order ? order : ORDER(a->owner, b->owner);
}

/* Calls `act` for each run of equal keys. */
static void for_equal_keys(grouping *sets, key *keys, size_t count,
                           void (*act)(grouping *sets, key *run, size_t length))
{
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && compare_values(&keys[start], &keys[end]) == 0)
            end++;
        act(sets, keys + start, end - start);
    }
}

/* Merging */

static void merge(member *a, member *b)
{
    member *large = a->count >= b->count ? a : b, *small = large == a ? b : a, *last = small;
    for (member *each = small; each; each = each->next) {
        each->head = large;
        last = each;
    }
    last->next = large->next;
    large->next = small;
    large->count += small->count;
    if (!*large->job_name)
        large->job_name = small->job_name;
    if (small->size > large->size)
        large->size = small->size;
}

static bool may_merge(const member *a, const member *b)
{
    return a != b && !(*a->job_name && *b->job_name) &&
           (a->size < 0 || b->size < 0 || a->size == b->size);
}

/* Adds the group's ranks to the marked ones, and returns how many were new. */
static size_t mark_ranks(const grouping *sets, const member *head)
{
    size_t added = 0;
    for (const member *each = head; each; each = each->next) {
        added += each->worker->rank >= 0 && *each->rank_mark != sets->mark;
        *each->rank_mark = sets->mark;
    }
    return added;
}

static bool has_marked_rank(const grouping *sets, const member *head)
{
    for (const member *each = head; each; each = each->next) {
        if (each->worker->rank >= 0 && *each->rank_mark == sets->mark)
            return true;
    }
    return false;
}

static void share_rank_mark(grouping *sets, key *run, size_t length)
{
    size_t *mark = report_allocate(sets->all, 1, sizeof *mark);
    for (size_t i = 0; i < length; i++)
        run[i].owner->rank_mark = mark;
}

static void share_host_mark(grouping *sets, key *run, size_t length)
{
    size_t *mark = report_allocate(sets->all, 1, sizeof *mark);
    for (size_t i = 0; i < length; i++)
        run[i].owner->host_mark = mark;
}

/* The evidence */

static void merge_namesakes(grouping *sets, key *run, size_t length)
{
    (void)sets;
    for (size_t i = 1; *run->text && i < length; i++)
        merge(run->owner->head, run[i].owner->head);
}

static void merge_relatives(grouping *sets, key *run, size_t length)
{
    (void)sets;
    for (size_t i = 1; run->number && i < length; i++) {
        member *head = run[i].owner->head;
        if (may_merge(run->owner->head, head))
            merge(run->owner->head, head);
        else if (may_merge(run[i - 1].owner->head, head))
            merge(run[i - 1].owner->head, head);
    }
}

/* Two jobs may talk to one another, and then each has its own rank 0. */
static void merge_linked(grouping *sets, member *a, member *b)
{
    if (!may_merge(a, b) || a->rival == b)
        return;
    if (a->size >= 0 && b->size >= 0) {
        sets->mark++;
        mark_ranks(sets, a);
        if (has_marked_rank(sets, b)) {
            a->rival = b;
            return;
        }
    }
    merge(a, b);
}

static bool has_marked_host(const grouping *sets, const member *head)
{
    for (const member *each = head; each; each = each->next) {
        if (*each->host_mark == sets->mark)
            return true;
    }
    return false;
}

/* Parts of nameless jobs of one size are one job only if no two of them rule that out. */
static void merge_parts(grouping *sets, key *run, size_t length)
{
    sets->mark++;
    for (size_t i = 0; i < length; i++) {
        if (has_marked_rank(sets, run[i].owner) || has_marked_host(sets, run[i].owner))
            return;
        for (const member *each = run[i].owner; each; each = each->next)
            *each->rank_mark = *each->host_mark = sets->mark;
    }
    for (size_t i = 1; i < length; i++)
        merge(run->owner->head, run[i].owner);
}

static bool is_nameless_part(grouping *sets, const member *group)
{
    sets->mark++;
    return group->head == group && !*group->job_name && group->size > 0 &&
           mark_ranks(sets, group) < (size_t)group->size;
}

static void merge_by_origin(grouping *sets, key *keys)
{
    member *members = sets->members;
    for (size_t i = 0; i < sets->count; i++)
        keys[i] = (key){members[i].worker->job_name, "", 0, &members[i]};
    for_equal_keys(sets, keys, sets->count, merge_namesakes);

    for (size_t i = 0; i < sets->count; i++) {
        const report_worker *worker = members[i].worker;
        keys[2 * i] = (key){worker->boot, worker->host, worker->pid, &members[i]};
        keys[2 * i + 1] = (key){worker->boot, worker->host, worker->launcher_pid, &members[i]};
    }
    for_equal_keys(sets, keys, 2 * sets->count, merge_relatives);
}

static void merge_by_links(grouping *sets)
{
    for (member *each = sets->members; each < sets->members + sets->count; each++) {
        for (size_t i = 0; i < each->worker->peer_count; i++) {
            const report_worker *peer = each->worker->peers[i].worker;
            if (peer)
                merge_linked(sets, each->head, sets->members[peer->index].head);
        }
    }
}

static void merge_across_hosts(grouping *sets, key *keys)
{
    size_t count = 0;
    for (member *each = sets->members; each < sets->members + sets->count; each++) {
        if (is_nameless_part(sets, each))
            keys[count++] = (key){"", "", each->size, each};
    }
    for_equal_keys(sets, keys, count, merge_parts);
}

static void start_groups(grouping *sets, key *keys)
{
    member *members = sets->members;
    for (size_t i = 0; i < sets->count; i++) {
        const report_worker *worker = sets->all->workers[i];
        members[i] = (member){.worker = worker,
                              .head = &members[i],
                              .count = 1,
                              .job_name = worker->job_name,
                              .size = worker->size};
        keys[i] = (key){"", "", worker->rank, &members[i]};
    }
    for_equal_keys(sets, keys, sets->count, share_rank_mark);
    for (size_t i = 0; i < sets->count; i++)
        keys[i] = (key){members[i].worker->boot, members[i].worker->host, 0, &members[i]};
    for_equal_keys(sets, keys, sets->count, share_host_mark);
}

size_t *groups_find(report *all)
{
    grouping sets = {.all = all, .count = all->worker_count};
    sets.members = report_allocate(all, sets.count, sizeof(member));
    key *keys = report_allocate(all, 2 * sets.count, sizeof *keys);
    start_groups(&sets, keys);
    merge_by_origin(&sets, keys);
    merge_by_links(&sets);
    merge_across_hosts(&sets, keys);

    size_t *numbers = report_allocate(all, sets.count, sizeof *numbers);
    for (size_t i = 0; i < sets.count; i++)
        numbers[i] = (size_t)(sets.members[i].head - sets.members);
    return numbers;
}
