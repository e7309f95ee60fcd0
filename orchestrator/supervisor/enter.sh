# The first thing that a task runs in its container: sh enter.sh [--root HOME] SCRIPT

shell=sh
# An image sets its library paths in $BASH_ENV, which only bash reads. The runtime goes by the user's shell.
if command -v bash >/dev/null; then shell=bash; fi

may_mount() {
    while read -r key value; do
        [ "$key" != CapEff: ] || return $((!(0x$value >> 21 & 1))) # CAP_SYS_ADMIN
    done </proc/self/status
}

if [ "$1" = --root ]; then
    # What it leaves in its home is meant for the later steps, which are not root.
    if [ "${HOME-}" = /root ] && mkdir -p "$2" 2>/dev/null; then export HOME="$2"; fi
    set -- "$shell" -c 'exec "$@"' enter sh "$3"
    # Root could make every read-only mount writable. Nothing of the stage has run in this container yet,
    # so setpriv is still the image's own.
    if may_mount; then
        if ! command -v setpriv >/dev/null; then
            echo "stagectl: the image lacks setpriv, without which root could undo its read-only mounts" >&2
            exit 127
        fi
        exec setpriv --bounding-set=-sys_admin,-sys_ptrace --inh-caps=-sys_admin,-sys_ptrace "$@"
    fi
    exec "$@"
fi
exec "$shell" -c 'exec "$@"' enter sh "$1"
