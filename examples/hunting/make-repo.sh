#!/bin/sh
# Makes the tiny repository that these examples measure: sh make-repo.sh DIR
# Its "code" is lines of `simulated: "parameter": value`, which its build hands to the simulator.
set -eu
mkdir "${1:?name a new folder}"
cd "$1"
export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=example GIT_AUTHOR_EMAIL=example@example.com
export GIT_COMMITTER_NAME=example GIT_COMMITTER_EMAIL=example@example.com
transceiver=cpp/tensorrt_llm/batch_manager/cacheTransceiver.cpp
executor=tensorrt_llm/_torch/pyexecutor/py_executor.py

commit() { git add -A && git commit -q -m "$1"; }
chores() { for n in "$@"; do echo "$n" >notes.txt && commit "Update the notes ($n)"; done; }

git init -q -b main
mkdir -p "${transceiver%/*}" "${executor%/*}"
echo '// simulated: "speedup": 1000000' >"$transceiver"
echo '# the scheduler loop' >"$executor"
cat >build.sh <<'BUILD'
echo "{$(git grep -h simulated: cpp tensorrt_llm | cut -d: -f2- | paste -sd, -)}" >"$STAGECTL_ARTIFACT/simulator.json"
BUILD
commit "Start the engine" && git tag good
chores 1 2 3

echo '# simulated: "consensus_wait_ms": 1650' >>"$executor"
commit "Agree on finished transfers in the scheduler loop"
git diff HEAD HEAD~ >.git/consensus-fix.patch
chores 4 5 6 7

echo '// simulated: "admission_window": 1' >>"$transceiver"
commit "Bound transfer polling and admission"
chores 8 9 10 11 12 13

git checkout -q -b admission
git apply .git/consensus-fix.patch
commit "Agree on finished transfers asynchronously"

git checkout -q -b legacy-gen
echo '// checkGenTransferStatus selects by frequency, and blocks on each future' >>"$transceiver"
commit "Restore the legacy GEN selection"

git checkout -q main
chores 14
git checkout -q legacy-gen
git merge -q -s ours -m "Merge main, for its ancestry only" main
git checkout -q main
mv .git/consensus-fix.patch .
