# shellcheck shell=bash
# What the project's scripts share: messages, Debian packages and build trees. Source it.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

say() {
    echo "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

as_root() {
    if (($(id -u) == 0)); then
        "$@"
    else
        sudo "$@"
    fi
}

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# install_missing PACKAGE...
install_missing() {
    local package missing=()

    if ! command -v apt-get >/dev/null; then
        say "This is not Debian, so nothing is installed. Needed, by Debian's names: $*"
        return
    fi
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    say "Installing with apt-get: ${missing[*]}"
    (($(id -u) == 0)) || command -v sudo >/dev/null ||
        die "that needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}"
    as_root apt-get update -qq >&2 || say "apt-get update failed; trying the package lists at hand"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2 ||
        die "apt-get could not install: ${missing[*]}"
}

# configure_tree DIR [CONFIGURE-ARGUMENT...]. A tree that is configured already keeps its settings.
configure_tree() {
    local tree=$1 compiler=()
    shift

    if [[ ! -x $root/configure || ! -e $root/Makefile.in ]]; then
        (cd "$root" && quietly autoreconf --install) || return
    fi
    [[ ! -e $tree/Makefile ]] || return 0
    if [[ -z ${CC:-} ]] && command -v ccache >/dev/null; then
        compiler=("CC=ccache gcc")
    fi
    mkdir -p "$tree" && (cd "$tree" && quietly ../configure "${compiler[@]}" "$@")
}

# make_in DIR [MAKE-ARGUMENT...]
make_in() {
    make --silent --no-print-directory --jobs="$(nproc)" --directory="$1" "${@:2}"
}

# Shows a command's output only if it fails.
quietly() {
    local output

    output=$("$@" 2>&1) && return
    say "$output"
    return 1
}
