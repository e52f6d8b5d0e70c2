/* coder.c - Reed-Solomon over GF(2^8) with a Cauchy matrix, any k rows of which are invertible. ISA-L does
 * the arithmetic, and picks the vector instructions at run time. */
#include <assert.h>
#include <isa-l/erasure_code.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/vectors.h"
#include "tarn/erasure.h"

#define MATRIX_BYTES (ERASURE_SHARDS_MAX * ERASURE_SHARDS_MAX)

/* Packs the chosen rows of a matrix with k columns. */
static void pick_rows(const uint8_t *matrix, size_t k, uint32_t rows, uint8_t *out)
{
    for (; rows != 0; rows &= rows - 1, out += k)
        memcpy(out, matrix + mask_first(rows) * k, k);
}

/* Rewrites rows over the data shards as rows over the sources. */
static void rebase_rows(const uint8_t *generator, size_t k, uint32_t sources, uint8_t *rows, size_t row_count)
{
    uint8_t source_rows[MATRIX_BYTES];
    uint8_t inverse[MATRIX_BYTES];

    pick_rows(generator, k, sources, source_rows);
    if (gf_invert_matrix(source_rows, inverse, (int)k) != 0)
        abort();
    for (uint8_t *row = rows; row < rows + row_count * k; row += k) {
        uint8_t product[ERASURE_SHARDS_MAX] = {0};

        for (size_t column = 0; column < k; column++)
            for (size_t i = 0; i < k; i++)
                product[column] ^= gf_mul(row[i], inverse[i * k + column]);
        memcpy(row, product, k);
    }
}

void coder_init(struct coder *coder, uint32_t k, uint32_t m, uint32_t sources, uint32_t targets)
{
    uint8_t generator[MATRIX_BYTES];
    uint8_t rows[MATRIX_BYTES];

    assert(k >= 1 && k + m <= ERASURE_SHARDS_MAX && mask_count(sources) == k);
    assert((sources & targets) == 0 && ((sources | targets) & ~mask_range(0, k + m)) == 0);
    coder->k = k;
    coder->sources = sources;
    coder->targets = targets;
    if (k == 1 || targets == 0)
        return;

    gf_gen_cauchy1_matrix(generator, (int)(k + m), (int)k);
    pick_rows(generator, k, targets, rows);
    if (sources != mask_range(0, k))
        rebase_rows(generator, k, sources, rows, mask_count(targets));
    ec_init_tables((int)k, (int)mask_count(targets), rows, coder->tables);
}

static int pick_shards(uint8_t *const shards[], uint32_t chosen, uint8_t *out[])
{
    int count = 0;

    for (; chosen != 0; chosen &= chosen - 1)
        out[count++] = shards[mask_first(chosen)];
    return count;
}

void coder_run(const struct coder *coder, uint8_t *const shards[], size_t size)
{
    uint8_t *sources[ERASURE_SHARDS_MAX];
    uint8_t *targets[ERASURE_SHARDS_MAX];
    int source_count = pick_shards(shards, coder->sources, sources);
    int target_count = pick_shards(shards, coder->targets, targets);

    if (source_count == 1) {
        /* Copies: the Cauchy matrix would scale each by a factor of its own. */
        for (int i = 0; i < target_count; i++)
            memcpy(targets[i], sources[0], size);
    } else if (target_count > 0) {
        ec_encode_data((int)size, source_count, target_count, (uint8_t *)coder->tables, sources, targets);
        vectors_clear_upper_halves();
    }
}
