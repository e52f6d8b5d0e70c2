/* A backup's frames. The bytes here are in users' backups, and never change. */
#include <stdlib.h>
#include <unistd.h>

#include "server/backup/file.h"
#include "tarn/base/text.h"
#include "tests/unit/unit.h"

/* The sample's frames, without a head and its encryption. */
static const char plain_hex[] =
    "2f00000054424b5201040708030d046e616d65110576616c7565150801c801000000000018ac021c022009240828031e047b"
    "131200000054424b500104ac020904706167655aaee68e0d00000054424b5001040009008ad089c61a00000054424b520104"
    "0008000d0011001507000000000000001bfa64d61200000054424b43010507636174616c6f67b0384a171500000054424b45"
    "01147809036f776e0c0210e807ac79e2788e00000000000000";

/* The sample as a single node made it, with the secrets below. */
static const char encrypted_hex[] =
    "a500000054424b4801054ca014896e1f4efc4f3f4febf333da483313e92162009210185625ff268f7beaac2f81408cf8c907"
    "e10ad9b2939ef0515dde93840e5b5e4b62d144cbe183000857489657c957270e42be5edc7b0d4c53afe6a911017e3c44286d"
    "96a265446bddf869f3f419ca6f65b01f0f754ef15aa7c931c2a83a04138037705c22ad48003983fec3dceaec543d99b5aba6"
    "7499ae6ee4f61645318520f14a6d480c741ba24b000000ce90f4c1c9c55c77dfc915367cf49d9abe1e540054a6f2061159c2"
    "f2424758c8dcb6293852381071b9ef8cb86fe51dfeee0e873a3704050d53acc01926e15842b9d375948f118281d6b0812e00"
    "0000013dc420af3379af0eb6e721dda2c7cfc50a90a4ed73e8b38ad896af914357b5dc88d306028ef051bdb5cc7926722900"
    "0000835ad0ac5463327970548ea2b7851f63575393efb677409020a1b939ace235d42ec474fff386107bb536000000e3e4c6"
    "85035301c1d37e0f5fc1dd01af0bcbf0e05bd3174aa0961a9667145f96f513aa6bd1f38c7193437ee118d7078de93df40434"
    "d52e000000ca0fd043a376707eb807fd9aeeeba8d23db6240f08196c1da1bc926d004f0b4b0390c720c24d3d0079fb464939"
    "1d320000002e16ee7b51c9703d79b0a93203750d08be2c6f9948a6e7459deb5c7c9265cbaeea9bea0e1af37edd8a2a4d3e1b"
    "1fa9f69197c301000000000000";

static const struct backup_secrets secrets = {
    .of = {[BACKUP_DRIVE_KEY] = SLICE("drive key"), [BACKUP_ROOT_SECRET] = SLICE("root secret")}};

static char folder[] = "/tmp/tarn-test-backup-XXXXXX";
static struct arena arena;
static const char *path;

static void write_sample(struct backup_file *file)
{
    struct page pages[] = {{300, SLICE("page")}, {0, SLICE("")}};
    struct saved_record full = {
        .key = {7, RECORD_PART, SLICE("name")},
        .record = {.value = SLICE("value"),
                   .page_count = 2,
                   .eager_page = 300,
                   .usage = {{1, 200}},
                   .written_us = 9,
                   .changed_us = 8,
                   .era = 3},
        .pages = pages,
    };
    struct backup_ending ending = {.own_secret = SLICE("own"), .records = 2, .made_ms = 1000};
    struct error err;

    assert_int_equal(backup_file_write(file, &full, &err), 0);
    assert_int_equal(backup_file_write(file, &(struct saved_record){0}, &err), 0);
    assert_int_equal(backup_file_finish(file, SLICE("catalog"), &ending, &err), 0);
}

static void assert_holds_sample(struct backup_secrets given)
{
    SCOPED(backup_file) file = {.secrets = given};
    SCOPED(buffer) catalog = {0};
    struct backup_ending ending;
    struct saved_record saved;
    struct error err;

    assert_int_equal(backup_file_read_at(&file, path, 0, &ending, &err), 0);
    assert_slice(ending.own_secret, "own");
    assert_true(ending.records == 2 && ending.made_ms == 1000);
    assert_int_equal(backup_file_read_catalog(&file, &ending, &catalog, &err), 0);
    assert_slice(buffer_slice(&catalog), "catalog");

    assert_int_equal(backup_file_read(&file, &ending, &arena, &saved, &err), 0);
    assert_true(saved.key.bucket == 7 && saved.key.kind == RECORD_PART && saved.record.exists);
    assert_slice(saved.key.name, "name");
    assert_slice(saved.record.value, "value");
    assert_true(saved.record.written_us == 9 && saved.record.changed_us == 8 && saved.record.era == 3);
    assert_true(saved.record.usage.of[1] == 200 && saved.record.eager_page == 300);
    assert_true(saved.record.page_count == 2 && saved.record.page_ids[0] == 300);
    assert_slice(saved.pages[0].bytes, "page");
    assert_int_equal(backup_file_read(&file, &ending, &arena, &saved, &err), 0);
    assert_int_equal(file.offset, ending.offset);
}

static const char *stored_hex(void)
{
    SCOPED(buffer) hex = {0};
    uint8_t bytes[1024];
    FILE *stream = fopen(path, "rb");

    assert_non_null(stream);
    text_add_hex(&hex, slice_of(bytes, fread(bytes, 1, sizeof bytes, stream)));
    assert_int_equal(fclose(stream), 0);
    return arena_string(&arena, buffer_slice(&hex));
}

static void store(const char *hex)
{
    SCOPED(buffer) bytes = {0};
    FILE *stream = fopen(path, "wb");

    assert_non_null(stream);
    assert_true(text_decode_hex(slice_from(hex), &bytes));
    assert_int_equal(fwrite(bytes.data, 1, bytes.size, stream), bytes.size);
    assert_int_equal(fclose(stream), 0);
}

static void frames_keep_their_bytes(void **state)
{
    SCOPED(backup_file)
    file = {.path = path, .stream = fopen(arena_printf(&arena, "%s.partial", path), "wb")};

    (void)state;
    write_sample(&file);
    assert_string_equal(stored_hex(), plain_hex);
    assert_holds_sample((struct backup_secrets){0});
}

static void a_stored_backup_opens_with_either_secret(void **state)
{
    (void)state;
    store(encrypted_hex);
    assert_holds_sample((struct backup_secrets){.of[BACKUP_DRIVE_KEY] = secrets.of[BACKUP_DRIVE_KEY]});
    assert_holds_sample((struct backup_secrets){.of[BACKUP_ROOT_SECRET] = secrets.of[BACKUP_ROOT_SECRET]});
}

/* All that follows the first wrapping's tag and size is random, or encrypted. */
static void a_new_backup_has_the_same_layout(void **state)
{
    const size_t fixed_bytes = 4 + sizeof "TBKH" + 2;
    SCOPED(backup_file) file = {.secrets = secrets};
    struct error err;

    (void)state;
    assert_int_equal(backup_file_append_at(&file, path, 0, &err), 0);
    write_sample(&file);
    assert_int_equal(slice_from(stored_hex()).size, sizeof encrypted_hex - 1);
    assert_memory_equal(stored_hex(), encrypted_hex, 2 * fixed_bytes);
    assert_holds_sample(secrets);
}

static int remove_file(void **state)
{
    (void)state;
    return unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(frames_keep_their_bytes, remove_file),
        cmocka_unit_test_teardown(a_stored_backup_opens_with_either_secret, remove_file),
        cmocka_unit_test_teardown(a_new_backup_has_the_same_layout, remove_file),
    };

    if (!mkdtemp(folder))
        return 1;
    path = arena_printf(&arena, "%s/backup", folder);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_release(&arena);
    return rmdir(folder) < 0 || failed;
}
