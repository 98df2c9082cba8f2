#include "comm/hosts.h"

#include "base/error.h"
#include "base/settings.h"

#include <stdlib.h>
#include <string.h>

void sley_hosts_init(struct sley_hosts *hosts, const uint16_t *labels, int size)
{
    uint16_t numbers[SLEY_MAX_RANKS] = {0}; /* for each label, 1 + its host */
    uint16_t sizes[SLEY_MAX_RANKS] = {0};
    hosts->count = 0;
    for (int r = 0; r < size; r++) {
        if (numbers[labels[r]] == 0)
            numbers[labels[r]] = (uint16_t)++hosts->count;
        hosts->host_of[r] = numbers[labels[r]] - 1;
        hosts->local_of[r] = sizes[hosts->host_of[r]]++;
    }
    hosts->start[0] = 0;
    for (int host = 0; host < hosts->count; host++)
        hosts->start[host + 1] = hosts->start[host] + sizes[host];
    for (int r = 0; r < size; r++)
        hosts->ranks[hosts->start[hosts->host_of[r]] + hosts->local_of[r]] = (uint16_t)r;
}

sley_status sley_pretend_host(int *label, int rank)
{
    const char *text = sley_setting_text(SLEY_SETTING_HOSTS);
    int labels[SLEY_MAX_RANKS] = {0};
    int count = 0;
    for (const char *at = text; *at && count < SLEY_MAX_RANKS;) {
        char *end = NULL;
        long value = strtol(at, &end, 10);
        bool good = end != at && value >= 0 && value < SLEY_MAX_RANKS;
        end += strspn(end, " \t\r\n");
        if (!good || (*end && *end != ','))
            return sley_fail(SLEY_EINVAL,
                             "SLEY_HOSTS=\"%s\" is not a list such as 0,0,1,1 of numbers below %d",
                             text, SLEY_MAX_RANKS);
        labels[count++] = (int)value;
        at = end + (*end == ',');
    }
    *label = labels[count > 0 ? rank % count : 0];
    return SLEY_OK;
}
