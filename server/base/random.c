#include "tarn/base/random.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "tarn/base/scope.h"

/* One system call serves many small requests. tarn never forks, so no two processes share a stock. */
static _Thread_local uint8_t stock[256];
static _Thread_local size_t stock_left;

static void refill(void)
{
    /* Up to 256 bytes come whole or not at all. */
    while (getrandom(stock, sizeof stock, 0) != sizeof stock)
        if (errno != EINTR) {
            perror("tarn: getrandom");
            abort();
        }
    stock_left = sizeof stock;
}

void random_fill(void *out, size_t size)
{
    for (uint8_t *at = out; size > 0;) {
        if (stock_left == 0)
            refill();
        size_t count = MIN(size, stock_left);
        stock_left -= count;
        memcpy(at, stock + stock_left, count);
        at += count;
        size -= count;
    }
}
