#include "tarn/base/clock.h"

#include <errno.h>
#include <time.h>

#define SECOND_US 1000000

static int64_t read_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_US + now.tv_nsec / 1000;
}

int64_t clock_monotonic_us(void)
{
    return read_us(CLOCK_MONOTONIC);
}

int64_t clock_wall_us(void)
{
    return read_us(CLOCK_REALTIME);
}

void clock_sleep_us(int64_t duration_us)
{
    struct timespec left = {duration_us / SECOND_US, duration_us % SECOND_US * 1000};

    while (duration_us > 0 && nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}
