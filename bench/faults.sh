# shellcheck shell=bash
# Runs a benchmark that borrows the system tests' harness. Source it.
# shellcheck source=deploy/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../deploy/common.sh"

# run_with_harness MODULE [ARGUMENT...]
run_with_harness() {
    [[ -n ${TARN_BINARY:-} ]] || "$root/deploy/bootstrap" --with-tests || exit
    PYTHONPATH=$root/tests/system exec "$("$root/tests/venv")/bin/python" -m "figures.$1" "${@:2}"
}
