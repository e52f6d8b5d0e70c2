/* A key's record and its history, against a plain list of versions, over pages kept in memory. */
#include "tests/unit/object/support.h"

#include <string.h>

#include "server/object/edit.h"
#include "server/object/upload.h"
#include "tarn/base/hash.h"

/* Keeps one row as a store does: only the pages that the row names. */
struct memory_store {
    struct record row;
    struct buffer value;
    VECTOR(uint64_t) ids;
    struct map pages;
    uint64_t ballot_us;
    size_t page_reads, bytes_written;
};

static struct slice id_bytes(const uint64_t *id)
{
    return slice_of(id, sizeof *id);
}

static int read_stored(const struct page_source *source, uint64_t id, struct arena *arena, struct slice *out,
                       struct error *err)
{
    struct memory_store *store = source->context;
    const struct buffer *page = map_get(&store->pages, id_bytes(&id));

    store->page_reads++;
    if (!page)
        return error_set(err, ERR_NOT_FOUND, "no such page");
    *out = arena_copy(arena, buffer_slice(page));
    return 0;
}

static struct page_source pages_of(struct memory_store *store)
{
    return (struct page_source){.read = read_stored, .context = store};
}

static void free_page(struct slice key, void *page, void *context)
{
    (void)key;
    (void)context;
    buffer_release(page);
    free(page);
}

static void memory_store_release(struct memory_store *store)
{
    map_each(&store->pages, free_page, NULL);
    map_release(&store->pages);
    buffer_release(&store->value);
    free(store->ids.items);
}

static void begin(struct memory_store *store, struct object_edit *edit, struct arena *arena)
{
    assert_ok(edit_begin(edit, &store->row, pages_of(store), ++store->ballot_us, arena, &err));
}

static void accept_edit(struct memory_store *store, struct object_edit *edit)
{
    struct map kept = {0};
    struct record next;

    assert_ok(edit_finish(edit, &next, &err));
    for (size_t i = 0; i < edit->added.count; i++) {
        struct buffer *page = NEW(struct buffer);

        assert_in_range(edit->added.items[i].bytes.size, 1, PAGE_BYTES_MAX);
        buffer_add(page, edit->added.items[i].bytes);
        map_put(&store->pages, id_bytes(&edit->added.items[i].id), page);
        store->bytes_written += page->size;
    }
    store->ids.count = 0;
    for (size_t i = 0; i < next.page_count; i++) {
        void *page = map_remove(&store->pages, id_bytes(&next.page_ids[i]));

        assert_non_null(page);
        map_put(&kept, id_bytes(&next.page_ids[i]), page);
        *VECTOR_PUSH(&store->ids) = next.page_ids[i];
    }
    map_each(&store->pages, free_page, NULL);
    map_release(&store->pages);
    store->pages = kept;
    store->value.size = 0;
    buffer_add(&store->value, next.value);
    store->bytes_written += next.value.size;
    store->row = next;
    store->row.value = buffer_slice(&store->value);
    store->row.page_ids = store->ids.items;
}

/* ---- The model ---- */

#define MODEL_VERSIONS_MAX 4096

struct modelled {
    struct version_name name;
    bool delete_marker;
    size_t size, tag_size;
    uint8_t fill;
};

struct model {
    struct memory_store store;
    struct modelled versions[MODEL_VERSIONS_MAX]; /* oldest first */
    size_t count;
    uint64_t random;
};

static struct slice filled(struct arena *arena, size_t size, uint8_t fill)
{
    return slice_of(memset(arena_zeroed(arena, size + 1, 1), fill, size), size);
}

static void model_remove(struct model *model, size_t index)
{
    model->count--;
    memmove(&model->versions[index], &model->versions[index + 1],
            (model->count - index) * sizeof(struct modelled));
}

static void step_push(struct model *model, struct object_edit *edit, enum versioning versioning)
{
    static const size_t sizes[] = {0, 0, 1, 100, 100, 100, 16 * KIB, 40 * KIB};
    struct modelled new = {.size = sizes[seed_below(&model->random, COUNT_OF(sizes))],
                           .fill = (uint8_t)seed_below(&model->random, 256)};
    struct version version = {.delete_marker = new.size == 0 && new.fill % 2 == 0};

    if (new.size > 0)
        body_set_inline(&version, filled(edit->arena, new.size, new.fill), edit->arena);
    assert_ok(edit_push(edit, &version, versioning, &err));
    new.name = edit->record.current.name;
    new.delete_marker = version.delete_marker;
    assert_int_equal(new.name.is_null, versioning != VERSIONING_ENABLED);
    for (size_t i = 0; new.name.is_null &&i < model->count; i++)
        if (model->versions[i].name.is_null)
            model_remove(model, i);
    model->versions[model->count++] = new;
}

static struct version find_modelled(struct object_edit *edit, const struct modelled *modelled)
{
    struct version_id id = version_name_text(&modelled->name);
    struct version_name name;
    struct version version;
    struct error failure;

    assert_ok(version_name_parse(slice_from(id.text), &name, &err));
    assert_int_equal(object_record_find(&edit->record, &edit->pages, &name, edit->arena, &version, &failure),
                     1);
    return version;
}

static void step_remove(struct model *model, struct object_edit *edit, size_t index)
{
    struct version version = find_modelled(edit, &model->versions[index]);
    struct error failure;

    assert_ok(edit_remove(edit, &version, &err));
    assert_int_equal(
        object_record_find(&edit->record, &edit->pages, &version.name, edit->arena, &version, &failure), 0);
    model_remove(model, index);
}

static void step_tag(struct model *model, struct object_edit *edit, size_t index)
{
    struct version version = find_modelled(edit, &model->versions[index]);
    struct pair *tag = ARENA_NEW(edit->arena, struct pair);

    model->versions[index].tag_size = 1 + seed_below(&model->random, 50 * KIB);
    *tag = (struct pair){SLICE("tag"), filled(edit->arena, model->versions[index].tag_size, 't')};
    version.attributes.tags = (struct pairs){tag, 1};
    assert_ok(edit_replace(edit, &version, &err));
}

static void step(struct model *model, size_t push_percent)
{
    SCOPED(arena) arena = {0};
    struct object_edit edit;
    size_t index = model->count ? seed_below(&model->random, model->count) : 0;
    size_t choice = seed_below(&model->random, 8);

    begin(&model->store, &edit, &arena);
    if (model->count == 0 || seed_below(&model->random, 100) < push_percent)
        step_push(model, &edit, choice == 0 ? VERSIONING_SUSPENDED : VERSIONING_ENABLED);
    else if (choice < 2)
        step_tag(model, &edit, index);
    else
        step_remove(model, &edit, choice < 4 ? model->count - 1 : index);
    accept_edit(&model->store, &edit);
}

struct comparison {
    struct model *model;
    size_t left, pages;
    struct usage usage;
};

static int compare_version(void *context, const struct version *version, bool is_latest,
                           struct error *failure)
{
    struct comparison *comparison = context;
    struct page_source pages = pages_of(&comparison->model->store);
    SCOPED(arena) arena = {0};
    struct slice bytes = {0};

    (void)failure;
    assert_true(comparison->left > 0);
    assert_int_equal(is_latest, comparison->left == comparison->model->count);
    assert_int_equal(is_latest, version->noncurrent_ms == 0);

    const struct modelled *expected = &comparison->model->versions[--comparison->left];
    assert_int_equal(version->name.order, expected->name.order);
    assert_int_equal(version->delete_marker, expected->delete_marker);
    assert_int_equal(version->attributes.tags.count ? version->attributes.tags.items[0].value.size : 0,
                     expected->tag_size);
    if (expected->size > 0) {
        assert_ok(body_read_inline(&pages, version, &arena, &bytes, &err));
        comparison->pages += version->pages.items[0].id != 0;
    }
    assert_true(slice_equal(bytes, filled(&arena, expected->size, expected->fill)));
    comparison->usage.of[is_latest ? USAGE_LIVE_OBJECTS : USAGE_NONCURRENT_OBJECTS] +=
        !expected->delete_marker;
    comparison->usage.of[is_latest ? USAGE_LIVE_BYTES : USAGE_NONCURRENT_BYTES] += expected->size;
    return 1;
}

static void compare(struct model *model)
{
    struct comparison comparison = {.model = model, .left = model->count};
    struct page_source pages = pages_of(&model->store);
    SCOPED(arena) arena = {0};
    struct object_record record;

    assert_ok(object_record_decode(&model->store.row, &arena, &record, &err));
    assert_ok(object_record_walk(&record, &pages, UINT64_MAX, compare_version, &comparison, &err));
    assert_int_equal(comparison.left, 0);
    assert_int_equal(model->store.row.exists, model->count > 0);
    assert_int_equal(model->store.row.page_count, comparison.pages + record.history.count);
    assert_memory_equal(&model->store.row.usage, &comparison.usage, sizeof comparison.usage);
}

static void history_agrees_with_a_model(void **state)
{
    struct model *model = NEW(struct model);

    (void)state;
    model->random = seed_choose();
    for (size_t i = 0; i < 1500; i++) {
        step(model, i < 300 ? 45 : 80);
        if (i < 300 || i % 50 == 0)
            compare(model);
    }
    for (size_t i = 0; model->count > 0; i++) {
        step(model, 0);
        if (i % 50 == 0)
            compare(model);
    }
    compare(model);
    memory_store_release(&model->store);
    free(model);
}

static struct version_name push_small(struct memory_store *store)
{
    SCOPED(arena) arena = {0};
    struct version version = {.etag = SLICE("0123456789abcdef0123456789abcdef")};
    struct object_edit edit;

    begin(store, &edit, &arena);
    body_set_inline(&version, filled(&arena, 100, 'x'), &arena);
    assert_ok(edit_push(&edit, &version, VERSIONING_ENABLED, &err));
    accept_edit(store, &edit);
    return edit.record.current.name;
}

static void ten_thousand_versions_stay_cheap(void **state)
{
    enum {
        VERSIONS = 10000
    };
    SCOPED(memory_store) store = {0};
    SCOPED(arena) arena = {0};
    struct modelled first = {.name = push_small(&store)};
    struct object_edit edit;

    (void)state;
    for (int i = 1; i < VERSIONS; i++)
        push_small(&store);
    assert_in_range(store.row.page_count, 1, 64);
    assert_in_range(store.row.value.size, 1, 2 * KIB);
    assert_in_range(store.bytes_written / VERSIONS, 1, 4 * KIB);
    assert_in_range(store.page_reads, 1, 2 * VERSIONS);

    store.page_reads = 0;
    begin(&store, &edit, &arena);
    find_modelled(&edit, &first);
    assert_int_equal(store.page_reads, 1);
}

/* ---- Encodings ---- */

static void a_version_survives_encoding(void **state)
{
    const struct pair pairs[] = {{SLICE("a\0b"), SLICE("")}, {SLICE("c"), SLICE("\xff\0")}};
    SCOPED(arena) arena = {0};
    SCOPED(buffer) first = {0};
    SCOPED(buffer) second = {0};
    struct version decoded;
    struct version version = {
        .name = {.order = 7, .nonce = UINT64_MAX},
        .etag = SLICE("etag"),
        .modified_ms = 11,
        .noncurrent_ms = 12,
        .checksum = digest_of(CHECKSUM_SHA256, SLICE("x")),
        .checksum_type = CHECKSUM_FULL_OBJECT,
        .attributes = {SLICE("owner"), SLICE("public-read"), {pairs, 1}, {pairs, 2}, {pairs + 1, 1}},
    };

    (void)state;
    body_set_inline(&version, SLICE("bytes"), &arena);
    version_encode(&version, &first);
    field_put_uint(&first, 999, 5);
    assert_ok(version_decode(buffer_slice(&first), &arena, &decoded, &err));
    assert_string_equal(version_info(&decoded, true).version_id.text, "0000000000000007ffffffffffffffff");
    assert_true(checksum_equal(&decoded.checksum, &version.checksum));
    assert_true(slice_equal(decoded.attributes.metadata.items[1].value, pairs[1].value));
    version_encode(&decoded, &second);
    assert_true(slice_equal(buffer_slice(&first), buffer_slice(&second)));
}

static void damage_to_a_record_is_noticed(void **state)
{
    SCOPED(memory_store) store = {0};
    SCOPED(arena) arena = {0};
    struct object_record record;
    struct error failure;

    (void)state;
    push_small(&store);
    push_small(&store);
    for (size_t i = 0; i < store.value.size; i++) {
        store.value.data[i] ^= 0x10;
        assert_true(object_record_decode(&store.row, &arena, &record, &failure) < 0);
        store.value.data[i] ^= 0x10;
    }
    assert_ok(object_record_decode(&store.row, &arena, &record, &err));
}

static void add_field_to_row(struct memory_store *store, uint32_t number)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) field = {0};
    struct object_edit edit;

    field_put_uint(&field, number, 1);
    begin(store, &edit, &arena);
    edit.record.unknown.raw = buffer_slice(&field);
    accept_edit(store, &edit);
}

static void unknown_fields_are_kept_and_critical_ones_forbid_changes(void **state)
{
    SCOPED(memory_store) store = {0};
    SCOPED(arena) arena = {0};
    struct object_record record;
    struct object_edit edit;
    struct error failure;

    (void)state;
    push_small(&store);
    add_field_to_row(&store, 900);
    push_small(&store);
    assert_ok(object_record_decode(&store.row, &arena, &record, &err));
    assert_true(record.unknown.raw.size > 0);

    add_field_to_row(&store, 901 | FIELD_CRITICAL);
    assert_ok(object_record_decode(&store.row, &arena, &record, &err));
    assert_int_equal(edit_begin(&edit, &store.row, pages_of(&store), 1, &arena, &failure), ERR_UNSUPPORTED);
}

static struct slice awkward_key(uint64_t *random, struct arena *arena)
{
    size_t size = 1 + seed_below(random, 4);
    uint8_t *key = arena_zeroed(arena, size, 1);

    for (size_t i = 0; i < size; i++)
        key[i] = (uint8_t) "\0\1\xff"[seed_below(random, 3)];
    return slice_of(key, size);
}

static void upload_names_sort_as_their_keys_do(void **state)
{
    uint64_t random = seed_choose();

    (void)state;
    for (int i = 0; i < 2000; i++) {
        SCOPED(arena) arena = {0};
        struct slice a = awkward_key(&random, &arena);
        struct slice b = awkward_key(&random, &arena);
        struct record_key name_a = upload_key(1, a, filled(&arena, UPLOAD_ID_BYTES, 0xff), &arena);
        struct record_key name_b = upload_key(1, b, filled(&arena, UPLOAD_ID_BYTES, 0), &arena);
        struct blob_owner owner;

        assert_int_equal(slice_compare(a, b) < 0, slice_compare(name_a.name, name_b.name) < 0);
        assert_ok(upload_owner(&name_a, &arena, &owner, &err));
        assert_true(slice_equal(owner.key, a));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(history_agrees_with_a_model),
        cmocka_unit_test(ten_thousand_versions_stay_cheap),
        cmocka_unit_test(a_version_survives_encoding),
        cmocka_unit_test(damage_to_a_record_is_noticed),
        cmocka_unit_test(unknown_fields_are_kept_and_critical_ones_forbid_changes),
        cmocka_unit_test(upload_names_sort_as_their_keys_do),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
