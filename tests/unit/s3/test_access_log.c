/* The access log's queue, in front of a pipe that is read only when the test says so. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tarn/access_log.h"
#include "tarn/base/json.h"
#include "tarn/base/memory.h"
#include "tests/unit/unit.h"

#define LINE_BYTES 1000
#define LINES (3 * ACCESS_LOG_QUEUE_BYTES / LINE_BYTES)
#define PATIENCE_S 120

static void every_line_is_written_or_counted_as_dropped(void **state)
{
    SCOPED(arena) arena = {0};
    struct slice line = slice_from(arena_printf(&arena, "{\"text\":\"%*s\"}", LINE_BYTES, ""));
    struct access_log *log;
    struct error err;
    int ends[2];

    (void)state;
    alarm(PATIENCE_S);
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(access_log_open(arena_printf(&arena, "/dev/fd/%d", ends[1]), &log, &err), 0);
    for (size_t i = 0; i < LINES; i++)
        access_log_add(log, line);

    FILE *in = fdopen(ends[0], "r");
    char text[2 * LINE_BYTES];
    uint64_t written = 0, dropped = 0;
    while (written + dropped < LINES && fgets(text, sizeof text, in)) {
        json_auto_t *entry = json_loads(text, 0, NULL);

        assert_non_null(entry);
        written += json_object_get(entry, "text") != NULL;
        dropped += (uint64_t)json_integer_of(entry, "dropped");
    }
    assert_int_equal(written + dropped, LINES);
    assert_true(written > 0 && dropped > 0);
    access_log_close(log);
    assert_int_equal(fclose(in), 0);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_line_is_written_or_counted_as_dropped)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
