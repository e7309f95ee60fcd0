# The sandbox's packages and configuration. Sourced by slurm-sandbox.

install_packages() {
    # Slurm's PMIx plugin opens the unversioned libpmix.so, hence libpmix-dev.
    local package missing=() packages=(slurmctld slurmd slurm-client munge
        libslurm-dev libpmix-dev gcc libc6-dev iproute2 bubblewrap squashfs-tools python3)
    ((!accounting)) || packages+=(slurmdbd slurm-wlm-mysql-plugin mariadb-server-core mariadb-client-core)
    for package in "${packages[@]}"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "slurm-sandbox: installing ${missing[*]}" >&2
    {
        wait_for 120 apt-get update || apt-get update # retried while its lock is held
        DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 \
            install -y --no-install-recommends "${missing[@]}"
    } >"$dir/log/apt.log" 2>&1 9>&- || die "apt-get failed; see $dir/log/apt.log"
}

# Jobs of any user run these, so they are copied to where all can read them.
install_pyxis() {
    local script=
    gcc -shared -fPIC -Wall -o "$dir/etc/spank_pyxis.so" "$parts/plugin.c"
    if [[ $pyxis == pyxis ]]; then
        script=$dir/bin/pyxis
        install -t "$dir/bin" "$parts"/{pyxis,enroot,enroot-import,rootfs.sh}
        ((!fake_images)) || touch "$dir/etc/fake-images"
        install -d -m 1777 "$dir/state/enroot"
    fi
    echo "required $dir/etc/spank_pyxis.so $script" >"$dir/etc/plugstack.conf"
}

# Two ordinary users, known only on the sandbox's hosts. Images seldom have zsh, and the hosts need none.
add_users() {
    local shell id=61000
    cp /etc/passwd /etc/group "$dir/etc"
    for shell in bash zsh; do
        until ! getent passwd $((++id)) >/dev/null && ! getent group $id >/dev/null; do :; done
        echo "$shell-user:x:$id:$id::$dir/home/$shell-user:/bin/$shell" >>"$dir/etc/passwd"
        echo "$shell-user:x:$id:" >>"$dir/etc/group"
        install -d -o $id -g $id "$dir/home/$shell-user"
    done
}

write_config() {
    local i setting slot
    rm -rf "${dir:?}"/{bin,etc,home,run,state}
    mkdir -p "$dir"/{bin,etc,home,run,state/{controller,dev,tmp}} /run/lock

    # A slot is three ports and the subnet 127.77.SLOT.0/24. The hosts inherit
    # its lock (descriptor 8) and hold it until they stop.
    for ((slot = 0; ; slot++)); do
        ((slot < 250)) || die "no free ports"
        port=$((16800 + 3 * slot))
        exec 8>>"/run/lock/slurm-sandbox.$slot"
        flock -n 8 || continue
        listening "$port" || listening $((port + 1)) || listening $((port + 2)) || break
    done

    {
        echo "127.0.0.1 localhost head"
        for ((i = 1; i <= nodes; i++)); do echo "127.77.$slot.$i node$i"; done
        cat /etc/hosts
    } >"$dir/etc/hosts"
    (umask 077 && head -c 128 /dev/urandom >"$dir/etc/munge.key")
    for i in 0 1 2 3; do ln -s /dev/null "$dir/state/dev/gpu$i"; done
    echo "Name=gpu File=$dir/state/dev/gpu[0-3]" >"$dir/etc/gres.conf"
    install_pyxis
    add_users

    cat >"$SLURM_CONF" <<EOF
ClusterName=sandbox
SlurmctldHost=head(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 2))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/run/munge.sock,cred_expire=10
StateSaveLocation=$dir/state/controller
SlurmdSpoolDir=$dir/state/%n
TmpFS=$dir/state/%n
SlurmctldPidFile=$dir/run/slurmctld.lock
SlurmdPidFile=$dir/run/%n.lock
SlurmctldLogFile=$dir/log/head.slurmctld.log
SlurmdLogFile=$dir/log/%n.slurmd.log
PlugStackConfig=$dir/etc/plugstack.conf
MailProg=/bin/true
# Resources are scheduled but not enforced.
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
GresTypes=gpu
MpiDefault=none
# Shorter than Slurm's defaults, so that tests and fault drills are quick.
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdTimeout=15
KillWait=10
ReturnToService=2
# A job in "urgent" preempts and requeues jobs in "batch".
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
EOF
    if ((accounting)); then
        cat >>"$SLURM_CONF" <<EOF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((port + 1))
AccountingStoragePass=$dir/run/munge.sock
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
EOF
        install -m 600 /dev/stdin "$dir/etc/slurmdbd.conf" <<EOF
DbdHost=head
DbdPort=$((port + 1))
CommunicationParameters=NoInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/run/munge.sock
PidFile=$dir/run/slurmdbd.lock
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
EOF
    fi
    for setting in "${settings[@]}"; do
        sed -i "/^${setting%%=*}=/Id" "$SLURM_CONF"
        echo "$setting" >>"$SLURM_CONF"
    done
    {
        for ((i = 1; i <= nodes; i++)); do
            echo "NodeName=node$i NodeAddr=127.77.$slot.$i Sockets=1 CoresPerSocket=32" \
                "ThreadsPerCore=1 RealMemory=65536 Gres=gpu:4"
        done
        echo "PartitionName=batch Nodes=ALL Default=YES PriorityTier=1"
        echo "PartitionName=urgent Nodes=ALL PriorityTier=2"
    } >>"$SLURM_CONF"
    echo "$nodes $accounting $port" >"$dir/etc/shape"
    echo "$options" >"$dir/etc/options"
}

load_config() {
    [[ -f $dir/etc/shape ]] || die "no sandbox in $dir; run: slurm-sandbox up"
    read -r nodes accounting port <"$dir/etc/shape"
}

require_running() {
    load_config
    anchor head >/dev/null || die "the sandbox in $dir is down; run: slurm-sandbox up"
}

require_node() {
    require_running
    if ! [[ ${1-} =~ ^node([1-9][0-9]?)$ ]] || ((BASH_REMATCH[1] > nodes)); then
        die "expected a node name from node1 to node$nodes"
    fi
}
