/* The members of the JSON report that hold facts, described once for the writer and the reader. */
#ifndef FERRULE_TOOLS_INSPECT_JSON_MEMBERS_H
#define FERRULE_TOOLS_INSPECT_JSON_MEMBERS_H

#include "inspect/report.h"

/* Users keep these files. Adding a member keeps the version, and anything else changes it. */
#define REPORT_FORMAT "ferrule-inspect"
#define REPORT_VERSION 1

typedef enum {
    MEMBER_TEXT,   /* const char * */
    MEMBER_FLAG,   /* bool */
    MEMBER_COUNT,  /* uint64_t */
    MEMBER_BITS,   /* uint64_t, as a hexadecimal string, since JSON's numbers may lose bits */
    MEMBER_ID,     /* the same, but zero is null */
    MEMBER_PID,    /* uint32_t; zero is null */
    MEMBER_RANK,   /* int; negative is null */
    MEMBER_AGE,    /* double; negative is null */
    MEMBER_TIME,   /* double, as in RFC 3339 */
    MEMBER_CHOICE, /* an enumeration, by its name */
} member_type;

typedef struct {
    const char *name; /* null at the end of a table */
    size_t offset;
    member_type type;
    bool required;
    const char *const *choices;
    size_t choice_count;
} json_member;

extern const json_member worker_members[];    /* of a report_worker */
extern const json_member peer_members[];      /* of a report_peer */
extern const json_member operation_members[]; /* of a report_operation... */
extern const json_member tag_members[];       /* ...and of one that has a tag */
extern const json_member count_members[];     /* of a ferrule_board_count_t */
extern const json_member fault_members[];     /* of a report_faults */

#endif
