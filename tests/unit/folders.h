/* folders.h - clearing up after a test. Both return 0, or -1 as a failed teardown does. */
#ifndef TARN_TESTS_FOLDERS_H
#define TARN_TESTS_FOLDERS_H

#include <ftw.h>
#include <stdio.h>

static inline int remove_if_inside(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type;
    return walk->level > 0 ? remove(path) : 0;
}

static inline int empty_folder(const char *path)
{
    return nftw(path, remove_if_inside, 8, FTW_DEPTH | FTW_PHYS);
}

/* The path may also be a file's. */
static inline int remove_all(const char *path)
{
    return empty_folder(path) == 0 ? remove(path) : -1;
}

#endif
