# Where unpacked containers lie. Sourced by `enroot` and `pyxis`, which run from the sandbox's DIR/bin.

# data_folder UID: that user's containers on this host.
data_folder() { echo "${0%/*}/../state/enroot/$(</proc/sys/kernel/hostname).$1"; }

# process_in ROOTFS: the id of a process that runs in that container, if there is one.
process_in() {
    local process
    for process in /proc/[0-9]*; do
        if [[ $process/root -ef $1 ]]; then
            echo "${process#/proc/}"
            return
        fi
    done
}
