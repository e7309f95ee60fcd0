#!/bin/sh
# Runs one rank and speaks for it: sh rank.sh COMMAND...
#
# Reports go to standard output and orders come from standard input. srun carries both, so neither
# depends on the shared file system or on the controller. The command's own output goes to its log.

me=$STAGECTL_STEP.$STAGECTL_RANK
STAGECTL_STATE=$PWD/state/$me STAGECTL_WRAPPER=$$
export STAGECTL_STATE STAGECTL_WRAPPER
exec 3>&1 4<&0 >>"logs/$me.log" 2>&1 </dev/null

say() { echo "$STAGECTL_RANK $*" >&3; }

stacks() {
    py-spy dump --nonblocking --pid "$1" 2>/dev/null
    for child in $(pgrep -P "$1"); do stacks "$child"; done
}

obey() {
    while read -r order; do
        case $order in
        stop) { read -r pid <"$STAGECTL_STATE.pid" && kill -TERM "$pid"; } 2>/dev/null ;;
        stacks)
            if command -v py-spy >/dev/null; then stacks "$rank" >"logs/$me.stacks.txt"; fi
            say stacks
            ;;
        esac
    done
}

trap 'say signalled' TERM
trap 'read -r status <"$STAGECTL_STATE.exit"; say server-exited "$status"' USR1
say started "${CUDA_VISIBLE_DEVICES-}"
(
    "$@" 3>&- 4<&-
    status=$?
    say exited $status
    exit $status
) &
rank=$!
obey <&4 &
listener=$!

# A trap cuts `wait` short.
until
    wait "$rank"
    code=$?
    ! kill -0 "$rank" 2>/dev/null
do :; done
kill "$listener" 2>/dev/null
exit "$code"
