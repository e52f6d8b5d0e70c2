/* clock.h - time. A seam: the simulator brings its own. Every `deadline_ms` is on the monotonic clock. */
#ifndef TARN_BASE_CLOCK_H
#define TARN_BASE_CLOCK_H

#include <stdint.h>

#define SECOND_MS 1000LL
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

int64_t clock_monotonic_us(void);
/* Since 1970. It may jump, and differs between nodes. */
int64_t clock_wall_us(void);
void clock_sleep_us(int64_t duration_us);

static inline int64_t clock_monotonic_ms(void)
{
    return clock_monotonic_us() / 1000;
}

static inline int64_t clock_wall_ms(void)
{
    return clock_wall_us() / 1000;
}

#endif
