# What the walk-throughs share. Each runs as root, and leaves nothing behind.
set -eu

examples=$(cd "$(dirname "$0")" && pwd)
PATH=$examples/../.venv/bin:$PATH:/usr/sbin:/sbin
[ -x "$examples/../.venv/bin/tcpdiag" ] || { echo "Build tcpdiag first: make demo" >&2 && exit 2; }
export PYTHONDONTWRITEBYTECODE=1
: "${DURATION:=10}" # seconds for each transfer

# Starts the script again on the healthy path of a lab scenario. See on_a_path.py.
on_a_path() {
    [ -n "${ROUTER:-}" ] || exec python3 "$examples/on_a_path.py" "$1" sh "$0"
}

# Moves to a folder for the recordings: $KEEP, or one that goes when the script ends.
begin() {
    if [ -n "${KEEP:-}" ]; then
        mkdir -p "$KEEP" && cd "$KEEP"
    else
        scratch=$(mktemp -d) && cd "$scratch"
        trap 'rm -rf "$scratch"' EXIT
        trap 'exit 130' INT TERM
    fi
}

say() {
    printf '\n'
    echo "$*" | fold -s -w 76 | sed 's/^/# /; s/ *$//'
}

announce() {
    printf '\n$'
    for word; do
        case $word in
        *'$'*) printf " '%s'" "$word" ;;
        *" "*) printf ' "%s"' "$word" ;;
        *) printf ' %s' "$word" ;;
        esac
    done
    printf '\n'
}

# Prints a command, and runs it.
show() {
    announce "$@"
    "$@"
}

# The same for one whose output the next step shows better.
quietly() {
    announce "$@"
    output=$("$@" 2>&1) || { echo "$output" >&2 && return 1; }
}

on_sender() { ip netns exec "$SENDER" "$@"; }
on_router() { ip netns exec "$ROUTER" "$@"; }
on_receiver() { ip netns exec "$RECEIVER" "$@"; }

# Adds an nftables rule for the packets that the router forwards.
firewall() {
    on_router nft "add table inet site; add chain inet site forward {
        type filter hook forward priority 0; }; add rule inet site forward $*"
}
