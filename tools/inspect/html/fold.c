/*
 * A root is whoever waits for nobody, or a cycle that waits for nobody outside it. Every other
 * vertex belongs to the nearest root. Vertices are then grouped ever more coarsely, until the
 * groups fit.
 */
#include "fold.h"
#include "inspect/jobs.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_IN_ROW = 4,
    MOST_EDGES = 9,

    KEY_LENGTH = 4,
};

/* Why a vertex matters. Those before PART_IN_CYCLE are causes. */
typedef enum {
    PART_MISMATCH,
    PART_STOPPED,
    PART_AWAY,
    PART_FULL,
    PART_LOST,
    PART_LEFT,
    PART_AWAITED,
    PART_IN_CYCLE,
    PART_ABSENT,
    PART_UNKNOWN, /* "any rank", or a rank of another communicator */
    PART_WAITER,
} vertex_part;

static const char *const part_names[] = {
    [PART_MISMATCH] = "tags do not match",
    [PART_STOPPED] = "stopped",
    [PART_AWAY] = "no progress",
    [PART_FULL] = "budget is full",
    [PART_LOST] = "lost",
    [PART_LEFT] = "left",
    [PART_AWAITED] = "not waiting",
    [PART_IN_CYCLE] = "in a cycle",
    [PART_ABSENT] = "not in the report",
    [PART_UNKNOWN] = "",
    [PART_WAITER] = "",
};

typedef enum {
    BY_NEIGHBOURS, /* only those that wait for the same, and are awaited by the same */
    BY_ROOT,
    BY_FIRST_ROOT, /* that one keeps its own nodes, and the others are folded together */
    BY_PART,
} grouping;

typedef struct vertex vertex;

typedef struct {
    vertex **items;
    size_t count;
} vertex_list;

struct vertex {
    const char *label;
    int rank;
    vertex_part part;
    vertex_list awaited, waiters;
    size_t visited; /* how many of `awaited` the search has taken, plus one */
    vertex *leader; /* of its strongly connected component */
    size_t members; /* a leader's */
    bool leads_out; /* a leader's: the component waits for another */
    size_t row, root;
    uint64_t key[KEY_LENGTH];
    size_t node;
};

typedef struct {
    report *all;
    const report_job *job;
    vertex *vertices; /* the job's workers, and then those that the report lacks */
    size_t count;
    vertex **targets; /* of each wait */
    vertex_list involved;
} graph;

static void append(report *all, vertex_list *list, vertex *item)
{
    list->items = report_grow(all, list->items, list->count, sizeof(vertex *));
    list->items[list->count++] = item;
}

static int compare_targets(const void *left, const void *right)
{
    return strverscmp((*(const report_wait *const *)left)->to_label,
                      (*(const report_wait *const *)right)->to_label);
}

static vertex absent_vertex(report *all, const report_wait *wait)
{
    char *end = NULL;
    const char *label = wait->to_label;
    long rank = text_starts_with(label, "rank ") ? strtol(label + strlen("rank "), &end, 10) : -1;
    vertex absent = {.label = label, .rank = end && !*end ? (int)rank : -1};
    absent.part = absent.rank >= 0 ? PART_ABSENT : PART_UNKNOWN;
    for (size_t i = 0; i < wait->from->peer_count; i++) {
        const report_peer *peer = &wait->from->peers[i];
        if (absent.rank >= 0 ? peer->rank == absent.rank
                             : peer->rank < 0 && strcmp(jobs_peer_label(all, peer), label) == 0)
            absent.part = peer->state == FERRULE_BOARD_LOST   ? PART_LOST
                          : peer->state == FERRULE_BOARD_LEFT ? PART_LEFT
                                                              : PART_ABSENT;
    }
    return absent;
}

static void add_absent(graph *waits)
{
    const report_job *job = waits->job;
    const report_wait **open = report_allocate(waits->all, job->wait_count, sizeof(report_wait *));
    size_t count = 0;
    for (size_t i = 0; i < job->wait_count; i++) {
        const report_worker *to = job->waits[i].to;
        if (to && to->job == job)
            waits->targets[i] = &waits->vertices[to->index];
        else
            open[count++] = &job->waits[i];
    }
    qsort(open, count, sizeof(report_wait *), compare_targets);
    for (size_t i = 0; i < count; i++) {
        if (!i || compare_targets(&open[i - 1], &open[i]) != 0)
            waits->vertices[waits->count++] = absent_vertex(waits->all, open[i]);
        waits->targets[open[i] - job->waits] = &waits->vertices[waits->count - 1];
    }
}

static void build(graph *waits)
{
    const report_job *job = waits->job;
    size_t most = job->worker_count;
    for (size_t i = 0; i < job->wait_count; i++)
        most += !job->waits[i].to || job->waits[i].to->job != job;
    waits->vertices = report_allocate(waits->all, most, sizeof(vertex));
    waits->targets = report_allocate(waits->all, job->wait_count, sizeof(vertex *));
    for (; waits->count < job->worker_count; waits->count++) {
        const report_worker *worker = job->workers[waits->count];
        waits->vertices[waits->count] =
            (vertex){.label = worker->label, .rank = worker->rank, .part = PART_WAITER};
    }
    add_absent(waits);
    for (size_t i = 0; i < job->wait_count; i++) {
        vertex *from = &waits->vertices[job->waits[i].from->index];
        append(waits->all, &from->awaited, waits->targets[i]);
        append(waits->all, &waits->targets[i]->waiters, from);
    }
    for (vertex *each = waits->vertices; each < waits->vertices + waits->count; each++) {
        if (each->awaited.count || each->waiters.count)
            append(waits->all, &waits->involved, each);
    }
}

/* Kosaraju's algorithm. It does not recurse, since a chain may run through the whole job. */
static void find_components(graph *waits)
{
    vertex **stack = report_allocate(waits->all, waits->count, sizeof(vertex *));
    vertex_list finished = {0};
    for (size_t i = 0, depth = 0; i < waits->involved.count; i++) {
        if (!waits->involved.items[i]->visited)
            (stack[depth++] = waits->involved.items[i])->visited = 1;
        while (depth) {
            vertex *top = stack[depth - 1];
            if (top->visited > top->awaited.count) {
                append(waits->all, &finished, stack[--depth]);
                continue;
            }
            vertex *next = top->awaited.items[top->visited++ - 1];
            if (!next->visited)
                (stack[depth++] = next)->visited = 1;
        }
    }
    for (size_t i = finished.count, depth = 0; i-- > 0;) {
        vertex *leader = finished.items[i];
        if (!leader->leader)
            (stack[depth++] = leader)->leader = leader;
        while (depth) {
            const vertex *member = stack[--depth];
            leader->members++;
            for (size_t j = 0; j < member->waiters.count; j++) {
                vertex *waiter = member->waiters.items[j];
                if (!waiter->leader)
                    (stack[depth++] = waiter)->leader = leader;
                else if (waiter->leader != leader)
                    waiter->leader->leads_out = true;
            }
        }
    }
}

static vertex_part part_of_root(const vertex *root, const report_worker *worker)
{
    if (root->awaited.count)
        return PART_IN_CYCLE;
    if (worker->state == PROCESS_STOPPED)
        return PART_STOPPED;
    return worker->closed ? PART_LEFT : worker->state == PROCESS_EXITED ? PART_LOST : PART_AWAITED;
}

static void assign_parts(graph *waits)
{
    const report_job *job = waits->job;
    for (size_t i = 0; i < job->worker_count; i++) {
        vertex *each = &waits->vertices[i];
        if (each->leader && !each->leader->leads_out)
            each->part = part_of_root(each, job->workers[i]);
    }
    /* A finding names the cause's victims too, and names them first if the report lacks it. */
    for (size_t i = 0; i < job->finding_count; i++) {
        const report_finding *finding = &job->findings[i];
        for (size_t j = 0; j < finding->worker_count; j++) {
            vertex *named = &waits->vertices[finding->workers[j]->index];
            if (finding->kind == FINDING_TAG_MISMATCH &&
                (j == 0 || (j == 1 && named->part == PART_IN_CYCLE)))
                named->part = PART_MISMATCH;
            else if (finding->kind == FINDING_NO_PROGRESS && named->part == PART_AWAITED)
                named->part = PART_AWAY;
            else if (finding->kind == FINDING_HELD && named->part == PART_AWAITED)
                named->part = PART_FULL;
        }
    }
}

/* A search in breadth from all the roots. They are numbered from one, the worst finding's first. */
static void assign_rows(graph *waits)
{
    size_t roots = 0;
    const report_finding *worst = waits->job->findings;
    if (waits->job->finding_count && worst->worker_count) {
        vertex *leader = waits->vertices[worst->workers[0]->index].leader;
        if (leader && !leader->leads_out)
            leader->root = ++roots;
    }
    vertex_list queue = {0};
    for (size_t i = 0; i < waits->involved.count; i++) {
        vertex *each = waits->involved.items[i];
        if (each->leader->leads_out)
            continue;
        if (!each->leader->root)
            each->leader->root = ++roots;
        each->root = each->leader->root;
        append(waits->all, &queue, each);
    }
    for (size_t i = 0; i < queue.count; i++) {
        const vertex *near = queue.items[i];
        for (size_t j = 0; j < near->waiters.count; j++) {
            vertex *far = near->waiters.items[j];
            if (far->root)
                continue;
            far->root = near->root;
            far->row = near->row + 1;
            append(waits->all, &queue, far);
        }
    }
}

/* The same for two lists with the same members, in any order. */
static uint64_t fingerprint(const graph *waits, const vertex_list *list)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < list->count; i++) {
        uint64_t bits = (uint64_t)(list->items[i] - waits->vertices + 1) * 0x9e3779b97f4a7c15;
        sum += (bits ^ bits >> 29) * bits;
    }
    return sum;
}

static void set_key(const graph *waits, vertex *each, grouping by)
{
    uint64_t root = each->root, detail = 0;
    if (by == BY_PART || (by == BY_FIRST_ROOT && root > 1))
        root = UINT64_MAX;
    if (by == BY_NEIGHBOURS && each->row < FOLD_ROWS - 1)
        detail = fingerprint(waits, &each->awaited) + 3 * fingerprint(waits, &each->waiters);
    else if (root != UINT64_MAX && !each->row && each->leader->members <= MOST_IN_ROW)
        detail = (uint64_t)(each - waits->vertices);
    each->key[0] = each->row < FOLD_ROWS ? each->row : FOLD_ROWS - 1;
    each->key[1] = root;
    each->key[2] = (uint64_t)each->part;
    each->key[3] = detail;
}

static int compare_keys(const vertex *a, const vertex *b)
{
    for (int i = 0; i < KEY_LENGTH; i++) {
        if (a->key[i] != b->key[i])
            return ORDER(a->key[i], b->key[i]);
    }
    return 0;
}

static int compare_vertices(const void *left, const void *right)
{
    const vertex *a = *(vertex *const *)left, *b = *(vertex *const *)right;
    int order = compare_keys(a, b);
    return order ? order : ORDER(a, b);
}

/* A node's members, which are in the order of their ranks. */
typedef struct {
    vertex **first;
    size_t count;
} group;

static int compare_groups(const void *left, const void *right)
{
    const vertex *a = *((const group *)left)->first, *b = *((const group *)right)->first;
    for (int i = 0; i < 2; i++) {
        if (a->key[i] != b->key[i])
            return ORDER(a->key[i], b->key[i]);
    }
    return ORDER(a, b);
}

static const char *name_group(report *all, group members)
{
    const vertex *first = members.first[0], *last = members.first[members.count - 1];
    if (members.count == 1)
        return first->label;
    if (first->rank < 0 || last->rank < 0)
        return report_format(all, "%s and %zu more", first->label, members.count - 1);
    const char *text = first->rank == last->rank ? "rank" : "ranks";
    for (size_t start = 0, end; start < members.count; start = end + 1) {
        if (strlen(text) > 400)
            return report_format(all, "%s, …", text);
        for (end = start; end + 1 < members.count; end++) {
            if ((int64_t)members.first[end + 1]->rank - members.first[end]->rank > 1)
                break;
        }
        int low = members.first[start]->rank, high = members.first[end]->rank;
        text = report_format(all, "%s%s %d", text, start ? "," : "", low);
        if (high != low)
            text = report_format(all, "%s-%d", text, high);
    }
    return text;
}

static fold_node make_node(report *all, group members)
{
    const vertex *first = *members.first;
    fold_node node = {.label = name_group(all, members),
                      .part = part_names[first->part],
                      .members = members.count,
                      .row = first->key[0],
                      .is_cause = first->part < PART_IN_CYCLE,
                      .in_cycle = first->part == PART_IN_CYCLE,
                      .is_absent = first->part == PART_ABSENT || first->part == PART_UNKNOWN};
    for (size_t i = 1; i < members.count && first->part == PART_IN_CYCLE; i++) {
        if (members.first[i]->leader != first->leader)
            node.part = "in cycles";
    }
    return node;
}

/* Returns false if a row is too long. */
static bool make_nodes(graph *waits, grouping by, folded_graph *folded)
{
    vertex **sorted = waits->involved.items;
    for (size_t i = 0; i < waits->involved.count; i++)
        set_key(waits, sorted[i], by);
    qsort(sorted, waits->involved.count, sizeof(vertex *), compare_vertices);

    group *groups = report_allocate(waits->all, waits->involved.count, sizeof *groups);
    size_t count = 0, in_row[FOLD_ROWS] = {0};
    for (size_t i = 0; i < waits->involved.count; i++) {
        if (!i || compare_keys(sorted[i - 1], sorted[i]) != 0) {
            groups[count++].first = &sorted[i];
            if (++in_row[sorted[i]->key[0]] > MOST_IN_ROW && by != BY_PART)
                return false;
        }
        groups[count - 1].count++;
    }
    qsort(groups, count, sizeof *groups, compare_groups);
    *folded = (folded_graph){.nodes = report_allocate(waits->all, count, sizeof(fold_node)),
                             .edges = report_allocate(waits->all, count * count, sizeof(fold_edge)),
                             .node_count = count};
    for (size_t i = 0; i < count; i++) {
        folded->nodes[i] = make_node(waits->all, groups[i]);
        for (size_t j = 0; j < groups[i].count; j++)
            groups[i].first[j]->node = i;
    }
    return true;
}

static void make_edges(const graph *waits, folded_graph *folded)
{
    for (size_t i = 0; i < waits->job->wait_count; i++) {
        const report_wait *wait = &waits->job->waits[i];
        const vertex *from = &waits->vertices[wait->from->index], *to = waits->targets[i];
        fold_edge *edge = &folded->edges[from->node * folded->node_count + to->node];
        if (!edge->count)
            *edge = (fold_edge){from->node, to->node, wait, .least_age = wait->age};
        edge->count++;
        edge->varies |= strcmp(wait->what, edge->longest->what) != 0;
        edge->stuck |= wait->stuck;
        edge->in_cycle |= from->leader == to->leader;
        if (wait->age > edge->longest->age)
            edge->longest = wait;
        if (wait->age < edge->least_age)
            edge->least_age = wait->age;
    }
    for (size_t i = 0; i < folded->node_count * folded->node_count; i++) {
        const fold_edge *edge = &folded->edges[i];
        folded->nodes[edge->to].stuck |= edge->stuck;
        if (edge->count)
            folded->edges[folded->edge_count++] = *edge;
    }
}

folded_graph fold_waits(report *all, const report_job *job)
{
    graph waits = {.all = all, .job = job};
    build(&waits);
    find_components(&waits);
    assign_parts(&waits);
    assign_rows(&waits);

    folded_graph folded = {0};
    for (grouping by = BY_NEIGHBOURS; by <= BY_PART && waits.involved.count; by++) {
        if (!make_nodes(&waits, by, &folded))
            continue;
        make_edges(&waits, &folded);
        if (folded.edge_count <= MOST_EDGES + (by == BY_FIRST_ROOT ? 3 : 0))
            break;
    }
    return folded;
}
