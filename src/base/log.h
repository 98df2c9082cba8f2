/* Messages on standard error, as SLEY_LOG allows. */
#ifndef SLEY_BASE_LOG_H
#define SLEY_BASE_LOG_H

/* In the order of SLEY_LOG's choices. */
enum sley_log_level {
    SLEY_LOG_OFF,
    SLEY_LOG_WARN,
    SLEY_LOG_INFO
};

void sley_log(enum sley_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
