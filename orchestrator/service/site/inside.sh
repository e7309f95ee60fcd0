# What a step of the doctor's job sees where the engine would run: bash inside.sh PYTHON:PACKAGE...
# Each finding is one line: inside RANK KEY VALUE. The image may have few programs, and no Python.

say() { printf 'inside %s %s\n' "$STAGECTL_RANK" "$*"; }

if command -v nvidia-smi >/dev/null; then
    if names=$(nvidia-smi --query-gpu=name --format=csv,noheader 2>&1); then key=gpu; else key=driver-error; fi
    echo "$names" | while read -r line; do say "$key" "$line"; done
fi
for device in /dev/nvidia[0-9]*; do [ ! -e "$device" ] || say gpu-device "$device"; done
for channel in /dev/nvidia-caps-imex-channels/*; do [ ! -e "$channel" ] || say channel "${channel##*/}"; done
say locked "$(ulimit -l)"
while read -r key value; do [ "$key" != Cpus_allowed_list: ] || say cpus "$value"; done </proc/self/status

for engine in "$@"; do
    python=${engine%:*} package=${engine#*:}
    "$python" -c "import importlib.util as u; exit(not u.find_spec('$package'))" 2>/dev/null || continue
    if said=$("$python" -c "import $package; print('\n', getattr($package, '__version__', ''))" 2>&1); then
        key=imports
    else
        key=import-error
    fi
    echo "$said"
    say "$key" "$package" "${said##*$'\n'}"
done
: >"written-by-$STAGECTL_RANK"
