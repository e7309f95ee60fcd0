# The first thing that a task runs in its container: sh enter.sh SCRIPT [USER HOME]
# The last two are given to a step that is root, and say who it is outside.

script=$1 user=${2-} home=${3-}

may_mount() {
    while read -r key value; do
        if [ "$key" = CapEff: ]; then return $((1 - (0x$value >> 21 & 1))); fi # CAP_SYS_ADMIN
    done </proc/self/status
}

# What root leaves in its home is meant for the later steps, which get the user's, unless the image names one.
use_users_home() {
    while IFS=: read -r name _ _ _ _ folder _; do
        if [ "$name" = "$user" ]; then home=$folder && break; fi
    done </etc/passwd
    mkdir -p "$home" && export HOME="$home"
}

set -- sh "$script"
# An image sets its library paths in $BASH_ENV, which only bash reads. The runtime goes by the user's shell.
if command -v bash >/dev/null; then set -- bash -c 'exec "$@"' enter "$@"; fi
[ -n "$user" ] || exec "$@"

if [ "${HOME-}" = /root ] && ! grep -qs ^HOME= /etc/environment; then use_users_home; fi
may_mount || exec "$@"
# Root could make every read-only mount writable. Nothing of the stage has run in this container yet, so
# these programs are still the image's own. BusyBox has a setpriv that cannot do this.
dropped=-sys_admin,-sys_ptrace
if setpriv --bounding-set=$dropped --inh-caps=$dropped true 2>/dev/null; then
    exec setpriv --bounding-set=$dropped --inh-caps=$dropped "$@"
fi
if command -v python3 >/dev/null; then exec python3 -I -S "${0%/*}/drop_capabilities.py" "$@"; fi
echo "stagectl: the image lacks setpriv and python3" >&2
exit 127
