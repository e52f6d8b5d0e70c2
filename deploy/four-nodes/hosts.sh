# shellcheck shell=bash
# Reads the file `hosts` and the one argument that the scripts take. Source it.

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
readonly ETCD_MEMBERS=3
names=() addresses=() aliases=()

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

[[ $# == 1 && $1 != -* ]] || die "give the folder that is to hold the cluster's secrets and each node's files"
out=$1
umask 077

while read -r name address more; do
    [[ $name =~ ^[a-zA-Z0-9][a-zA-Z0-9.-]*$ && $address =~ ^([0-9]{1,3}\.){3}[0-9]{1,3}$ ]] ||
        die "$here/hosts: '$name $address' is not a name and an IPv4 address"
    [[ " ${names[*]} " != *" $name "* && " ${addresses[*]} " != *" $address "* ]] ||
        die "$here/hosts: '$name $address' repeats a name or an address"
    names+=("$name") addresses+=("$address") aliases+=("$more")
done < <(sed -e 's/#.*//' -e 's/\r$//' "$here/hosts" | grep '[^[:space:]]')
((${#names[@]} >= ETCD_MEMBERS)) || die "$here/hosts needs at least $ETCD_MEMBERS machines"
mkdir -p "$out"
