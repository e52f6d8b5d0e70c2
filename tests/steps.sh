# shellcheck shell=bash
# For tests/run and tests/fuzz/run: steps that go side by side, and the count of their tests.
# Steps are processes of their own, so the count is a file, with a line "PASSED FAILED SKIPPED" for each part.

# begin_steps AT-EXIT. That command runs once all steps have ended.
begin_steps() {
    steps_folder=$(mktemp --directory) || exit
    touch "$steps_folder/count" "$steps_folder/failures"
    # shellcheck disable=SC2064 # The argument is expanded now, and the folder later.
    trap "stop_steps; $1; rm -rf \"\$steps_folder\"" EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
}

has_failures() {
    [[ -s $steps_folder/failures ]]
}

# SIGINT lets pytest report what it has.
stop_steps() {
    local step

    for step in $(jobs -pr); do kill -INT -- "-$step"; done
    wait
}

heading() {
    echo "=== $* (at $SECONDS s)"
}

fail() {
    echo "FAILED: $*" | tee --append "$steps_folder/failures"
    echo 0 1 0 >>"$steps_folder/count"
}

# tally EXIT-STATUS WHAT "PASSED FAILED SKIPPED". A program can fail outside any test, by a leak for one.
tally() {
    local bad

    read -r _ bad _ <<<"$3"
    echo "$3" >>"$steps_folder/count"
    if ((bad > 0)); then
        echo "FAILED: $bad in $2" >>"$steps_folder/failures"
    elif (($1 != 0)); then
        fail "$2: ended with status $1"
    fi
}

# as_one_test COMMAND...
as_one_test() {
    if "$@"; then echo 1 0 0 >>"$steps_folder/count"; else fail "$*"; fi
}

# start_step TITLE COMMAND... runs the command in the background, and shows its output in one piece when it ends.
# The command counts its own tests, so any status but 0 means that it broke off.
start_step() {
    local log

    log=$(mktemp --tmpdir="$steps_folder") || exit
    heading "$1: started, writing to $log"
    # Without job control the step would have no process group to stop, and its programs would ignore SIGINT.
    set -m
    (
        set +m
        trap : INT
        ("${@:2}") </dev/null >>"$log" 2>&1 || fail "$1: ended with status $?" >>"$log"
        heading "$1: ended" | flock "$steps_folder/count" cat - "$log"
    ) &
    set +m
}

# for_each_line AT-ONCE COMMAND... runs the command with each line of the input as its last argument.
for_each_line() {
    local line

    while IFS= read -r line; do
        while (($(jobs -pr | wc -l) >= $1)); do wait -n; done
        (
            trap - INT # A command in the background would ignore it.
            "${@:2}" "$line" </dev/null
        ) &
    done
    wait
}

finish() {
    local passed failed skipped

    grep -qE '^([1-9]|0 [1-9])' "$steps_folder/count" || fail "no test ran" >/dev/null
    read -r passed failed skipped < <(awk '{ p += $1; f += $2; s += $3 } END { print p, f, s }' "$steps_folder/count")
    heading "Done"
    cat "$steps_folder/failures"
    echo "$passed passed, $failed failed$( ((skipped == 0)) || echo ", $skipped skipped")"
    exit $((failed > 0))
}
