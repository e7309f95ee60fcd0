# Sourced by the programs in bin/, which set $home to this folder. Sets $python.
python=${STAGECTL_PYTHON:-}
rest=$PATH:
while [ ! -f "$python" ] || [ ! -x "$python" ] || [ "${python%/*}" -ef "$home/bin" ]; do
    if [ -z "$rest" ]; then
        echo "simulator: STAGECTL_PYTHON names no interpreter here, and PATH has no python3" >&2
        exit 127
    fi
    python=${rest%%:*}/python3
    rest=${rest#*:}
done
