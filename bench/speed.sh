# shellcheck shell=bash
# Runs a module of bench/speed, which starts its servers with the system tests' harness. Source it.
# shellcheck source=deploy/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../deploy/common.sh"

# run_speed MODULE [ARGUMENT...]
run_speed() {
    [[ -n ${TARN_BINARY:-} ]] || "$root/deploy/bootstrap" --with-tests || exit
    PYTHONPATH=$root/bench:$root/tests/system exec "$("$root/tests/venv")/bin/python" -m "speed.$1" "${@:2}"
}
