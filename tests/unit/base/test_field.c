#include "tarn/base/field.h"
#include "tarn/base/hash.h"
#include "tests/unit/unit.h"

/* Stored data depends on these exact values. */
static void the_encoding_and_the_hashes_are_fixed(void **state)
{
    SCOPED(buffer) out = {0};

    (void)state;
    field_put_uint(&out, 1, 300);
    field_put_bytes(&out, 2 | FIELD_CRITICAL, SLICE("hi"));
    assert_slice(buffer_slice(&out), "\x04\xac\x02\x0b\x02hi");
    assert_int_equal(hash_crc32c(hash_crc32c(0, SLICE("1234")), SLICE("56789")), 0xe3069283);
    assert_int_equal(hash_bytes(0, SLICE("")), 0x2d06800538d394c2);
}

static void nested_messages_of_any_size_read_back(void **state)
{
    static const uint8_t filler[20000];

    (void)state;
    for (size_t size = 0; size < sizeof filler; size += size < 200 ? 1 : 811) {
        SCOPED(buffer) out = {0};
        size_t mark = field_begin_nested(&out, 7);

        field_put_bytes(&out, 1, slice_of(filler, size));
        field_end_nested(&out, mark);
        field_put_uint(&out, 8, UINT64_MAX);

        struct field_reader outer = field_read(buffer_slice(&out));
        assert_true(field_next(&outer));
        struct field_reader inner = field_read(field_bytes(&outer));
        assert_true(field_next(&inner));
        assert_int_equal(field_bytes(&inner).size, size);
        assert_true(field_next(&outer));
        assert_int_equal(field_u64(&outer), UINT64_MAX);
        assert_false(field_next(&outer) || outer.damaged || field_next(&inner) || inner.damaged);
    }
}

static void unknown_fields_are_kept_byte_for_byte(void **state)
{
    SCOPED(buffer) out = {0};
    SCOPED(arena) arena = {0};
    struct unknown_fields unknown = {0};

    (void)state;
    for (uint32_t number = 100; number < 200; number++)
        field_put_bytes(&out, number, SLICE("from a later release"));
    field_put_uint(&out, 200 | FIELD_CRITICAL, 1);
    for (struct field_reader in = field_read(buffer_slice(&out)); field_next(&in);) {
        assert_false(unknown.critical);
        field_keep(&in, &arena, &unknown);
    }
    assert_true(unknown.critical);
    assert_true(slice_equal(unknown.raw, buffer_slice(&out)));
}

static void wrong_types_and_cut_fields_are_damage(void **state)
{
    struct field_reader in = field_read(SLICE("\x05\x02hi"));
    struct error err;

    (void)state;
    assert_true(field_next(&in));
    field_u64(&in);
    assert_int_equal(field_finish(&in, "a test", &err), ERR_CORRUPT);
    in = field_read(SLICE("\x05\x03hi"));
    assert_false(field_next(&in));
    assert_int_equal(field_finish(&in, "a test", &err), ERR_CORRUPT);
}

static void a_seal_catches_every_flipped_bit_and_later_versions(void **state)
{
    SCOPED(buffer) out = {0};
    struct slice message;
    struct error err;

    (void)state;
    size_t mark = field_begin_sealed(&out, "TEST", 2);
    field_put_bytes(&out, 1, SLICE("payload"));
    field_end_sealed(&out, mark);
    assert_int_equal(field_unseal(buffer_slice(&out), "TEST", 2, &message, &err), 0);
    assert_slice(message, "\x05\x07payload");
    assert_int_equal(field_unseal(buffer_slice(&out), "TEST", 1, &message, &err), ERR_UNSUPPORTED);
    for (size_t bit = 0; bit < 8 * out.size; bit++) {
        out.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_int_equal(field_unseal(buffer_slice(&out), "TEST", 2, &message, &err), ERR_CORRUPT);
        out.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
}

static void a_map_keeps_its_entries_as_it_grows(void **state)
{
    static int values[1000];
    SCOPED(map) map = {0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(values); i++)
        assert_null(map_put(&map, slice_of(&i, sizeof i), &values[i]));
    for (size_t i = 0; i < COUNT_OF(values); i += 2)
        assert_ptr_equal(map_remove(&map, slice_of(&i, sizeof i)), &values[i]);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        assert_ptr_equal(map_get(&map, slice_of(&i, sizeof i)), i % 2 ? &values[i] : NULL);
    assert_int_equal(map.count, COUNT_OF(values) / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_encoding_and_the_hashes_are_fixed),
        cmocka_unit_test(nested_messages_of_any_size_read_back),
        cmocka_unit_test(unknown_fields_are_kept_byte_for_byte),
        cmocka_unit_test(wrong_types_and_cut_fields_are_damage),
        cmocka_unit_test(a_seal_catches_every_flipped_bit_and_later_versions),
        cmocka_unit_test(a_map_keeps_its_entries_as_it_grows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
