/* The three listings on a real node, against a sorted list, under random prefixes, delimiters and page sizes.
 */
#include "tests/unit/object/lake.h"

#include "metadata/paxos/housekeeping.h"
#include "tarn/base/text.h"

#define WRITES 120
#define QUERIES 150

/* Listings meet the delete markers whose notices are lost. */
static atomic_bool notices_are_lost;

__typeof__(shelving_note) real_note __asm__("__real_shelving_note");
__typeof__(shelving_note) lossy_note __asm__("__wrap_shelving_note");

void lossy_note(struct housekeeping *housekeeping, uint64_t revision, const struct voters *voters,
                unsigned set, struct item row)
{
    if (!notices_are_lost)
        real_note(housekeeping, revision, voters, set, row);
}

struct listed {
    struct slice key;
    const char *id;
    size_t rank; /* within its key */
};

struct listeds {
    struct listed *items;
    size_t count, capacity;
};

typedef int list_function(struct session *, const struct listing_query *, struct arena *, struct listing *,
                          struct error *);

static struct slice awkward(uint64_t *random, size_t least, size_t most)
{
    size_t size = least + seed_below(random, most - least + 1);
    uint8_t *bytes = arena_zeroed(&lake.arena, size + 1, 1);

    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t) "\0/a\xff"[seed_below(random, 4)];
    return slice_of(bytes, size);
}

static int compare_items(const void *left, const void *right)
{
    const struct listed *a = left;
    const struct listed *b = right;
    int order = slice_compare(a->key, b->key);

    return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

static void add_item(struct listeds *items, struct slice key, const char *id, size_t rank)
{
    *ARENA_PUSH(&lake.arena, items) = (struct listed){key, arena_string(&lake.arena, slice_from(id)), rank};
}

/* A listing as text: its entries, and apart from them its prefixes. */
struct transcript {
    struct buffer entries, prefixes;
};

static void transcript_release(struct transcript *transcript)
{
    buffer_release(&transcript->entries);
    buffer_release(&transcript->prefixes);
}

static void add_line(struct buffer *out, struct slice key, const char *id)
{
    text_add_hex(out, key);
    buffer_printf(out, " %s\n", id);
}

static void expect(const struct listeds *items, const struct listing_query *query, struct transcript *out)
{
    struct slice last_prefix = query->after_key;

    for (size_t i = 0; i < items->count; i++) {
        struct slice key = items->items[i].key;
        size_t at;

        if (!slice_starts_with(key, query->prefix) || slice_compare(key, query->after_key) <= 0)
            continue;
        if (query->delimiter.size == 0 ||
            !slice_find(slice_skip(key, query->prefix.size), query->delimiter, &at)) {
            add_line(&out->entries, key, items->items[i].id);
            continue;
        }
        struct slice prefix = slice_take(key, query->prefix.size + at + query->delimiter.size);
        if (slice_compare(prefix, last_prefix) > 0) {
            add_line(&out->prefixes, prefix, "");
            last_prefix = prefix;
        }
    }
}

static void list_all(list_function *list, struct listing_query query, struct transcript *out)
{
    SCOPED(arena) arena = {0};
    struct listing page = {0};

    do {
        bool promised = page.truncated && !page.next_was_skipped;

        assert_ok(list(&lake.session, &query, &arena, &page, &err));
        if (!page.next_was_skipped)
            assert_in_range(page.entries.count + page.prefixes.count, page.truncated ? query.limit : promised,
                            query.limit);
        for (size_t i = 0; i < page.entries.count; i++) {
            const struct listing_entry *entry = &page.entries.items[i];
            add_line(&out->entries, entry->key,
                     list == list_uploads ? entry->upload.id.text : entry->object.version_id.text);
        }
        for (size_t i = 0; i < page.prefixes.count; i++)
            add_line(&out->prefixes, page.prefixes.items[i], "");
        query.after_key = page.next_key;
        query.after_id = page.next_id;
        query.after_skipped = page.next_was_skipped;
    } while (page.truncated);
}

static void check_queries(list_function *list, struct listeds *items, uint64_t *random)
{
    assert_true(items->count > 0);
    qsort(items->items, items->count, sizeof items->items[0], compare_items);
    for (int i = 0; i < QUERIES; i++) {
        struct listing_query query = {.limit = 1 + seed_below(random, i % 2 ? 3 : 50)};
        SCOPED(transcript) expected = {0};
        SCOPED(transcript) found = {0};

        query.prefix = awkward(random, 0, 2);
        query.delimiter = awkward(random, 0, 2);
        query.after_key = awkward(random, 0, i % 3 ? 0 : 3);
        query.skipped_max = list == list_objects ? seed_below(random, 4) : 0;
        expect(items, &query, &expected);
        list_all(list, query, &found);
        assert_string_equal(buffer_string(&found.entries), buffer_string(&expected.entries));
        assert_string_equal(buffer_string(&found.prefixes), buffer_string(&expected.prefixes));
    }
}

static void remove_key(struct listeds *items, struct slice key)
{
    for (size_t i = 0; i < items->count; i++)
        if (slice_equal(items->items[i].key, key))
            items->items[i] = items->items[--items->count];
}

static void objects_and_versions_agree_with_a_model(void **state)
{
    uint64_t random = seed_choose();
    struct listeds versions = {0};
    struct listeds live = {0};

    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    for (size_t i = 0; i < WRITES; i++) {
        struct slice key = awkward(&random, 1, 4);
        bool deleting = seed_below(&random, 3) == 0;
        struct version_id id = deleting ? lake_delete(key, NULL).version_id : lake_put(key, key).version_id;

        add_item(&versions, key, id.text, WRITES - i);
        remove_key(&live, key);
        if (!deleting)
            add_item(&live, key, id.text, 0);
    }
    check_queries(list_objects, &live, &random);
    check_queries(list_versions, &versions, &random);
}

static void uploads_agree_with_a_model(void **state)
{
    struct object_attributes attributes = {0};
    uint64_t random = seed_choose();
    struct listeds uploads = {0};

    (void)state;
    for (size_t i = 0; i < WRITES; i++) {
        struct slice key = awkward(&random, 1, 4);
        struct upload_info info;

        assert_ok(multipart_create(lake.objects, &lake.session, key, &attributes, CHECKSUM_NONE,
                                   CHECKSUM_TYPE_UNSET, &lake.arena, &info, &err));
        if (seed_below(&random, 4) == 0)
            assert_ok(multipart_abort(lake.objects, &lake.session, key, slice_from(info.id.text), &err));
        else
            add_item(&uploads, key, info.id.text, i);
    }
    check_queries(list_uploads, &uploads, &random);
}

static void versions_can_be_deleted_while_they_are_listed(void **state)
{
    struct listing_query query = {.limit = 1};
    struct listing page = {0};
    size_t listed = 0;

    (void)state;
    for (int i = 0; i < 6; i++) {
        lake_set_versioning(i == 3 ? VERSIONING_SUSPENDED : VERSIONING_ENABLED);
        lake_put(SLICE("key"), SLICE("a"));
    }
    do {
        assert_ok(list_versions(&lake.session, &query, &lake.arena, &page, &err));
        assert_int_equal(page.entries.count, 1);
        lake_delete(page.next_key, page.entries.items[0].object.version_id.text);
        query.after_key = page.next_key;
        query.after_id = page.next_id;
        listed++;
    } while (page.truncated);
    assert_int_equal(listed, 6);
    assert_ok(bucket_delete(lake.objects, &lake.session, &err));
}

static void a_page_passes_a_bounded_number_of_delete_markers(void **state)
{
    struct listing_query query = {.delimiter = SLICE("/"), .limit = 10, .skipped_max = 2};
    struct listing page;

    (void)state;
    notices_are_lost = true;
    lake_set_versioning(VERSIONING_ENABLED);
    lake_delete(SLICE("t/1"), NULL);
    lake_delete(SLICE("t/2"), NULL);
    lake_put(SLICE("t/3"), SLICE("a"));
    assert_ok(list_objects(&lake.session, &query, &lake.arena, &page, &err));
    assert_true(page.truncated && page.prefixes.count == 0);
    query.after_key = page.next_key;
    query.after_skipped = page.next_was_skipped;
    assert_ok(list_objects(&lake.session, &query, &lake.arena, &page, &err));
    assert_true(!page.truncated && page.prefixes.count == 1);
    notices_are_lost = false;
}

static void a_version_keeps_an_id_that_was_chosen_before_other_writes(void **state)
{
    struct self_copy copy = {.key = SLICE("key"), .version_id = object_new_version_id(lake.objects)};
    struct listing_query query = {
        .after_key = copy.key, .after_id = slice_from(copy.version_id.text), .limit = 99};
    struct object_info copied;
    struct listing page;

    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    for (uint64_t i = 0; i < 7; i++)
        lake_put(copy.key, lake_bytes(8, i));
    assert_ok(object_copy_onto_self(lake.objects, &lake.session, &copy, &lake.arena, NULL, &copied, &err));
    assert_string_equal(copied.version_id.text, copy.version_id.text);
    for (int i = 0; i < 12; i++) {
        lake_expect(copy.key, copy.version_id.text, lake_bytes(8, 6));
        assert_ok(list_versions(&lake.session, &query, &lake.arena, &page, &err));
        assert_int_equal(page.entries.count, 7);
        lake_put(copy.key, SLICE("later"));
    }
    lake_delete(copy.key, copy.version_id.text);
    assert_int_equal(
        lake_read((struct object_query){.key = copy.key, .version_id = query.after_id}, &(struct slice){0}),
        S3_NO_SUCH_VERSION);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST(objects_and_versions_agree_with_a_model),
        LAKE_TEST(uploads_agree_with_a_model),
        LAKE_TEST(versions_can_be_deleted_while_they_are_listed),
        LAKE_TEST(a_page_passes_a_bounded_number_of_delete_markers),
        LAKE_TEST(a_version_keeps_an_id_that_was_chosen_before_other_writes),
    };

    return cmocka_run_group_tests(tests, lake_open, lake_close);
}
