#include "comm/team.h"

#include "base/memory.h"

#include <stdlib.h>

struct team_part {
    struct sley_part part;
    struct sley_team *team;
};

static void team_destroy(struct sley_part *part)
{
    sley_team_destroy(((struct team_part *)part)->team);
    free(part);
}

static sley_status team_create(struct sley_part **part, sley_comm *comm)
{
    struct team_part *self = sley_alloc(sizeof *self, "a rank's threads");
    if (!self)
        return SLEY_ENOMEM;
    sley_status st =
        sley_team_create(&self->team, sley_comm_threads(comm), sley_local_patience(comm->patience));
    if (st != SLEY_OK) {
        free(self);
        return st;
    }
    self->part.destroy = team_destroy;
    *part = &self->part;
    return SLEY_OK;
}

sley_status sley_comm_team(sley_comm *comm, struct sley_team **team)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_TEAM, team_create);
    if (st == SLEY_OK)
        *team = ((struct team_part *)part)->team;
    return st;
}
