# The sandbox's hosts and their daemons. Sourced by slurm-sandbox.

# Print the pid of the idle process that pins a host's namespaces. Its argv[0]
# is checked, so a stale pid file never points at a stranger.
anchor() {
    local pid name
    { read -r pid <"$dir/run/$1.host" && read -rd '' name <"/proc/$pid/cmdline"; } 2>/dev/null &&
        [[ $name == "slurm-sandbox:$dir:$1" ]] && echo "$pid"
}

start_host() {
    anchor "$1" >/dev/null && return
    rm -rf "$dir/state/shm/$1"
    install -d -m 1777 "$dir/state/shm/$1"
    # shellcheck disable=SC2016  # expanded by the inner shell
    setsid -f env -i -C / PATH="$PATH" unshare --uts --mount --propagation slave bash -ec '
        hostname "$2"
        for file in hosts passwd group; do mount --no-mtab --bind "$1/etc/$file" "/etc/$file"; done
        mount --no-mtab --bind "$1/state/shm/$2" /dev/shm
        echo $$ >"$1/run/$2.host"
        exec -a "slurm-sandbox:$1:$2" sleep infinity' - "$dir" "$1" \
        </dev/null >>"$dir/log/$1.out" 2>&1 9>&-
    wait_for 5 anchor "$1" || die "cannot create namespaces (needs CAP_SYS_ADMIN); see $dir/log/$1.out"
}

# Kill every process of a host, the anchor last. A container keeps only the host's
# UTS namespace, and srun only its mount namespace.
kill_host() {
    local pid proc victims deadline=$((SECONDS + 20))
    pid=$(anchor "$1") || return 0
    [[ ! /proc/$pid/ns/mnt -ef /proc/$$/ns/mnt ]] || die "cannot stop $1 from inside it"
    while :; do
        victims=()
        for proc in /proc/[0-9]*; do
            [[ $proc != "/proc/$pid" ]] || continue
            if [[ $proc/ns/mnt -ef /proc/$pid/ns/mnt || $proc/ns/uts -ef /proc/$pid/ns/uts ]]; then
                victims+=("${proc#/proc/}")
            fi
        done
        ((${#victims[@]})) || break
        ((SECONDS < deadline)) || die "processes on $1 will not die: ${victims[*]}"
        # Freeze first, so that nothing gets to report the death of the rest.
        kill -STOP "${victims[@]}" 2>/dev/null || true
        kill -KILL "${victims[@]}" 2>/dev/null || true
        sleep 0.05
    done
    kill -KILL "$pid"
    rm -f "$dir/run/$1.host" "$dir/run/$1".*.pid
}

# daemon_pid HOST NAME: print the pid if that daemon is alive on that host.
daemon_pid() {
    local host pid
    host=$(anchor "$1") && { read -r pid <"$dir/run/$1.$2.pid"; } 2>/dev/null &&
        [[ /proc/$pid/ns/mnt -ef /proc/$host/ns/mnt ]] && echo "$pid"
}

# start_daemon HOST NAME ARGS...: NAME must stay in the foreground.
start_daemon() {
    daemon_pid "$1" "$2" >/dev/null && return
    # shellcheck disable=SC2016  # expanded by the inner shell
    setsid -f env -i PATH="$PATH" SLURM_CONF="$SLURM_CONF" MYSQL_UNIX_PORT="$dir/run/db.sock" \
        nsenter --target "$(anchor "$1")" --uts --mount \
        sh -c 'echo $$ >"$0"; exec "$@"' "$dir/run/$1.$2.pid" "${@:2}" \
        </dev/null >>"$dir/log/$1.$2.out" 2>&1 8>&- 9>&-
    wait_for 5 daemon_pid "$1" "$2" || die "$2 did not start; see $dir/log/$1.$2.out"
}

daemon_gone() { ! daemon_pid "$@"; }

stop_daemon() {
    local pid
    pid=$(daemon_pid "$1" "$2") || return 0
    kill -TERM "$pid"
    wait_for 10 daemon_gone "$1" "$2" || kill -KILL "$pid"
}

# ready NAME CMD...: wait for CMD to succeed, or point at NAME's log.
ready() { wait_for 30 "${@:2}" || die "$1 is not ready; see $dir/log/$1.out"; }
listening() { [[ -n $(ss -Hltn "sport = :$1") ]]; }
controller_up() { listening "$port" && scontrol ping | grep -q 'is UP'; }
node_up() { [[ $(sinfo -h -N -n "$1" -p batch -o %t) =~ ^(idle|mix|alloc|comp|plnd)-?$ ]]; }

start_controller() {
    start_daemon head slurmctld -D
    ready head.slurmctld controller_up
}

start_node() {
    local boot=()
    anchor "$1" >/dev/null || boot=(-b) # a fresh host reports a reboot
    mkdir -p "$dir/state/$1"
    start_host "$1"
    start_daemon "$1" slurmd -D -N "$1" "${boot[@]}"
}

start_accounting() {
    local db=(--no-defaults --user=root --datadir="$dir/state/db" --tmpdir="$dir/state/tmp"
        --skip-name-resolve --innodb-log-file-size=64M --innodb-flush-log-at-trx-commit=0
        --innodb-file-per-table=0)
    if [[ ! -d $dir/state/db ]]; then
        mariadb-install-db "${db[@]}" --skip-test-db >"$dir/log/db-install.log" 2>&1 ||
            die "cannot create the database; see $dir/log/db-install.log"
    fi
    start_daemon head mariadbd "${db[@]}" --skip-networking --socket="$dir/run/db.sock"
    # slurmdbd can create it too, but with MariaDB 11.8's client library its next query then fails.
    ready head.mariadbd mariadb --no-defaults --socket="$dir/run/db.sock" \
        -e 'create database if not exists slurm_acct_db'
    start_daemon head slurmdbd -D
    ready head.slurmdbd listening $((port + 1))
}
