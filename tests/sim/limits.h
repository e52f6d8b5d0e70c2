/* limits.h - sizes and times so small that objects of a few KiB reach all that large ones do. */
#ifndef TESTS_SIM_LIMITS_H
#define TESTS_SIM_LIMITS_H

/* Before any node starts. */
void limits_draw(void);

#endif
