#include "members.h"

#define WORKER(member) .offset = offsetof(report_worker, member)
#define PEER(member) .offset = offsetof(report_peer, member)
#define OPERATION(member) .offset = offsetof(report_operation, member)
#define ONE_OF(names)                                            \
    .type = MEMBER_CHOICE, .required = true, .choices = (names), \
    .choice_count = sizeof(names) / sizeof *(names)

const json_member worker_members[] = {
    {"id", WORKER(id), .type = MEMBER_BITS, .required = true},
    {"rank", WORKER(rank), .type = MEMBER_RANK},
    {"size", WORKER(size), .type = MEMBER_RANK},
    {"host", WORKER(host), .type = MEMBER_TEXT, .required = true},
    {"boot", WORKER(boot), .type = MEMBER_TEXT},
    {"pid", WORKER(pid), .type = MEMBER_PID},
    {"state", WORKER(state), ONE_OF(process_state_names)},
    {"program", WORKER(program), .type = MEMBER_TEXT},
    {"client", WORKER(client), .type = MEMBER_TEXT},
    {"name", WORKER(name), .type = MEMBER_TEXT},
    {"job_name", WORKER(job_name), .type = MEMBER_TEXT},
    {"launcher_pid", WORKER(launcher_pid), .type = MEMBER_PID},
    {"tag_sender_mask", WORKER(tag_sender_mask), .type = MEMBER_BITS},
    {"closed", WORKER(closed), .type = MEMBER_FLAG},
    {"exposes_memory", WORKER(exposes_memory), .type = MEMBER_FLAG},
    {"read_at", WORKER(read_at), .type = MEMBER_TIME, .required = true},
    {"age_seconds", WORKER(age), .type = MEMBER_AGE},
    {"away_seconds", WORKER(away_age), .type = MEMBER_AGE},
    {"asleep_seconds", WORKER(asleep_age), .type = MEMBER_AGE},
    {"since_busy_seconds", WORKER(busy_age), .type = MEMBER_AGE},
    {"since_napped_seconds", WORKER(napped_age), .type = MEMBER_AGE},
    {"since_survey_seconds", WORKER(survey_age), .type = MEMBER_AGE},
    {"pending_receives", WORKER(receives), .type = MEMBER_COUNT},
    {"unreceived_messages", WORKER(unreceived), .type = MEMBER_COUNT},
    {"omits_receives", WORKER(omits_receives), .type = MEMBER_FLAG},
    {"omits_others", WORKER(omits_others), .type = MEMBER_FLAG},
    {0},
};

const json_member peer_members[] = {
    {"id", PEER(id), .type = MEMBER_ID},
    {"rank", PEER(rank), .type = MEMBER_RANK},
    {"pid", PEER(pid), .type = MEMBER_PID},
    {"address", PEER(address), .type = MEMBER_TEXT},
    {"state", PEER(state), ONE_OF(peer_state_names)},
    {"transport", PEER(transport), ONE_OF(transport_names)},
    {"devices", PEER(devices), .type = MEMBER_TEXT},
    {"local", PEER(local), .type = MEMBER_FLAG},
    {"at_limit", PEER(at_limit), .type = MEMBER_FLAG},
    {"queued", PEER(queued), .type = MEMBER_COUNT},
    {"outstanding", PEER(outstanding), .type = MEMBER_COUNT},
    {"unreceived_bytes", PEER(unreceived), .type = MEMBER_COUNT},
    {"resumes", PEER(resumes), .type = MEMBER_COUNT},
    {"errors", PEER(errors), .type = MEMBER_COUNT},
    {"since_moved_seconds", PEER(moved_age), .type = MEMBER_AGE},
    {"since_ended_seconds", PEER(ended_age), .type = MEMBER_AGE},
    {"oldest_seconds", PEER(oldest_age), .type = MEMBER_AGE},
    {"held_seconds", PEER(held_age), .type = MEMBER_AGE},
    {"cause", PEER(cause), .type = MEMBER_TEXT},
    {"why_not_shm", PEER(why_not_shm), .type = MEMBER_TEXT},
    {"why_not_rdma", PEER(why_not_rdma), .type = MEMBER_TEXT},
    {0},
};

const json_member operation_members[] = {
    {"kind", OPERATION(kind), ONE_OF(operation_names)},
    {"age_seconds", OPERATION(age), .type = MEMBER_AGE},
    {"bytes", OPERATION(length), .type = MEMBER_COUNT},
    {0},
};

const json_member tag_members[] = {
    {"tag", OPERATION(tag), .type = MEMBER_BITS, .required = true},
    {"mask", OPERATION(mask), .type = MEMBER_BITS, .required = true},
    {0},
};

const json_member count_members[] = {
    {"count", .offset = offsetof(ferrule_board_count_t, count), .type = MEMBER_COUNT,
     .required = true},
    {"bytes", .offset = offsetof(ferrule_board_count_t, bytes), .type = MEMBER_COUNT,
     .required = true},
    {0},
};

const json_member fault_members[] = {
    {"resumes", .offset = offsetof(report_faults, resumes), .type = MEMBER_COUNT},
    {"errors", .offset = offsetof(report_faults, errors), .type = MEMBER_COUNT},
    {0},
};
