/* operations.c - what a client does in one turn. Whatever comes back is compared with what was written. */
#include <inttypes.h>

#include "tarn/base/clock.h"
#include "tools/bench/run.h"

#define LIST_PAGE_KEYS 1000
#define LONG_REST_BYTES (8 * MIB)
/* A prime above any count of objects: its multiples visit each of them once, in scattered order. */
#define STRIDE 2654435761ULL

struct subject {
    struct worker *worker;
    char key[KEY_BYTES];
    struct client_object object;
    uint64_t origin, size; /* the origin is where it enters the pattern */
    bool may_be_cut;
};

static void subject_init(struct subject *subject, struct worker *worker, const struct series *series,
                         uint64_t number)
{
    series_name(series, number, subject->key);
    subject->worker = worker;
    subject->may_be_cut = false;
    subject->object = (struct client_object){worker->run->bucket, slice_from(subject->key)};
    subject->origin = pattern_scramble(series->seed + number) >> 8;
    subject->size = object_bytes_of(worker->run, series, number);
}

static void pick_from_corpus(struct subject *subject, struct worker *worker, uint64_t turn)
{
    const struct series *corpus = &worker->run->corpus;

    subject_init(subject, worker, corpus, turn % corpus->count * STRIDE % corpus->count);
}

static void note_request(const struct worker *worker, int64_t start_us)
{
    tally_add(worker->tally, clock_monotonic_us() - start_us);
}

static int check_size(const struct subject *subject, uint64_t size, struct error *err)
{
    if (size != subject->size)
        return error_set(err, ERR_CORRUPT, "the store gives '%s' %" PRIu64 " bytes, not %" PRIu64,
                         subject->key, size, subject->size);
    return 0;
}

/* ---- Writing ---- */

static int supply_bytes(void *context, uint64_t offset, void *out, size_t size, struct error *err)
{
    const struct subject *subject = context;

    (void)err;
    pattern_fill(&subject->worker->run->pattern, subject->origin + offset, out, size);
    return 0;
}

/* One request: a part of `upload`, or without one the whole object. */
static int send_piece(struct subject *subject, const struct client_upload *upload, unsigned index,
                      struct client_stored *stored, struct error *err)
{
    const struct run *run = subject->worker->run;
    uint64_t offset = index * run->settings.part_bytes;
    const struct client_source source = {.size = MIN(subject->size - offset, run->settings.part_bytes),
                                         .read = supply_bytes,
                                         .context = subject,
                                         .offset = offset};
    const struct client_put put = {.object = subject->object};
    int64_t start_us = clock_monotonic_us();

    if ((upload ? client_upload_part(run->client, upload, index + 1, &source, stored, err)
                : client_put(run->client, &put, &source, stored, err)) < 0)
        return err->code;
    note_request(subject->worker, start_us);
    subject->worker->tally->bytes += source.size;
    return 0;
}

/* When the step ends, the object is completed with the parts so far, and subject->size says so. */
static int send_parts(struct subject *subject, const struct client_upload *upload, struct error *err)
{
    const struct run *run = subject->worker->run;
    SCOPED(arena) arena = {0};
    VECTOR(struct client_stored) parts = {0};
    uint64_t sent = 0;

    do {
        struct client_stored *part = ARENA_PUSH(&arena, &parts);

        if (send_piece(subject, upload, (unsigned)parts.count - 1, part, err) < 0)
            return err->code;
        sent += part->size;
    } while (sent < subject->size && !load_is_ending(subject->worker->load));
    subject->size = sent;
    return client_upload_complete(run->client, upload, NULL, parts.items, parts.count, NULL, err);
}

static int store(struct subject *subject, struct error *err)
{
    const struct run *run = subject->worker->run;
    const struct client_put put = {.object = subject->object};
    struct client_upload upload;
    struct error abort_failure;

    if (subject->size <= run->settings.part_bytes)
        return send_piece(subject, NULL, 0, NULL, err);
    if (client_upload_start(run->client, &put, &upload, err) < 0)
        return err->code;
    if (send_parts(subject, &upload, err) == 0)
        return 0;
    if (client_upload_abort(run->client, &upload, &abort_failure) < 0)
        return error_wrap(err, "its unfinished upload is left behind");
    return err->code;
}

int make_corpus_object(struct worker *worker, uint64_t turn, struct error *err)
{
    struct subject subject;

    (void)turn;
    subject_init(&subject, worker, &worker->run->corpus, worker->run->corpus.count++);
    return store(&subject, err) < 0 ? error_wrap(err, "cannot write '%s'", subject.key) : 0;
}

int write_fresh_object(struct worker *worker, uint64_t turn, struct error *err)
{
    struct subject subject;
    uint64_t number = worker->run->fresh.count++;

    (void)turn;
    subject_init(&subject, worker, &worker->run->fresh, number);
    if (store(&subject, err) < 0)
        return error_wrap(err, "cannot write '%s'", subject.key);
    worker->written_number = number;
    worker->written_bytes = subject.size;
    return 0;
}

/* Rests for as long as it wrote. */
int write_in_bursts(struct worker *worker, uint64_t turn, struct error *err)
{
    int64_t start_ms = clock_monotonic_ms();

    if (write_fresh_object(worker, turn, err) < 0)
        return err->code;
    load_pause(worker->load, clock_monotonic_ms() - start_ms);
    return 0;
}

/* ---- Reading ---- */

static int check_bytes(void *context, uint64_t offset, struct slice bytes, struct error *err)
{
    const struct subject *subject = context;
    const struct worker *worker = subject->worker;
    size_t matched = pattern_match(&worker->run->pattern, subject->origin + offset, bytes);

    if (matched < bytes.size)
        return error_set(err, ERR_CORRUPT, "the store returned a wrong byte at offset %" PRIu64,
                         offset + matched);
    worker->tally->bytes += bytes.size;
    /* Else the last streams would run on alone, and their rate would pass for that of all. */
    if (subject->may_be_cut && subject->size - offset > LONG_REST_BYTES && worker->tally->requests > 0 &&
        load_is_ending(worker->load))
        return error_set(err, ERR_CANCELLED, "the step has ended");
    return 0;
}

/* A length of 0 stands for all of it. */
static int fetch(struct subject *subject, uint64_t offset, uint64_t length, struct error *err)
{
    const struct client_get get = {subject->object, offset, length, .sink = {check_bytes, subject}};
    struct client_info info;
    int64_t start_us = clock_monotonic_us();

    if (client_get(subject->worker->run->client, &get, &info, err) < 0)
        return error_wrap(err, "cannot read '%s'", subject->key);
    note_request(subject->worker, start_us);
    return check_size(subject, info.size, err);
}

int read_object(struct worker *worker, uint64_t turn, struct error *err)
{
    struct subject subject;

    pick_from_corpus(&subject, worker, turn);
    subject.may_be_cut = true;
    return fetch(&subject, 0, 0, err) < 0 && err->code != ERR_CANCELLED ? err->code : 0;
}

/* Ranges start at any byte, as a sample in a shard does. */
int read_range(struct worker *worker, uint64_t turn, struct error *err)
{
    uint64_t length = worker->run->settings.range_bytes;
    uint64_t chance = pattern_scramble(worker->run->fresh.seed + turn);
    struct subject subject;

    pick_from_corpus(&subject, worker, pattern_scramble(chance));
    return fetch(&subject, chance % (subject.size - length + 1), length, err);
}

int head_object(struct worker *worker, uint64_t turn, struct error *err)
{
    struct subject subject;
    struct client_info info;

    pick_from_corpus(&subject, worker, turn);
    int64_t start_us = clock_monotonic_us();
    if (client_head(worker->run->client, subject.object, 0, &info, err) < 0)
        return error_wrap(err, "cannot look up '%s'", subject.key);
    note_request(worker, start_us);
    return check_size(&subject, info.size, err);
}

int check_last_write(struct worker *worker, struct error *err)
{
    struct tally untimed = {0};
    struct worker reader = {.run = worker->run, .tally = &untimed};
    struct subject subject;

    if (worker->written_bytes == 0)
        return 0;
    subject_init(&subject, &reader, &worker->run->fresh, worker->written_number);
    subject.size = worker->written_bytes;
    return fetch(&subject, 0, 0, err);
}

/* ---- Listing ---- */

struct walk {
    struct worker *worker;
    uint64_t seen;
    int64_t page_start_us;
    bool cut_short;
};

static int check_entry(void *context, const struct client_entry *entry, struct error *err)
{
    struct walk *walk = context;
    const struct series *corpus = &walk->worker->run->corpus;
    struct subject expected;

    subject_init(&expected, walk->worker, corpus, walk->seen++);
    if (!slice_equal(entry->key, expected.object.key))
        return error_set(err, ERR_CORRUPT, "the listing has '%.*s' in the place of '%s'",
                         SLICE_ARGS(entry->key), expected.key);
    if (check_size(&expected, entry->size, err) < 0)
        return err->code;
    if (walk->seen % LIST_PAGE_KEYS != 0 && walk->seen != corpus->count)
        return 0;
    note_request(walk->worker, walk->page_start_us);
    walk->page_start_us = clock_monotonic_us();
    walk->cut_short = load_is_ending(walk->worker->load);
    return walk->cut_short;
}

int list_corpus(struct worker *worker, uint64_t turn, struct error *err)
{
    const struct run *run = worker->run;
    struct client_object prefix = {run->bucket, slice_from(run->corpus.prefix)};
    struct walk walk = {worker, .page_start_us = clock_monotonic_us()};
    uint64_t count = run->corpus.count;

    (void)turn;
    if (client_list(run->client, prefix, false, check_entry, &walk, err) < 0)
        return error_wrap(err, "cannot list '%s'", run->corpus.prefix);
    if (!walk.cut_short && walk.seen != count)
        return error_set(err, ERR_CORRUPT, "the listing has %" PRIu64 " keys, not %" PRIu64, walk.seen,
                         count);
    return 0;
}
