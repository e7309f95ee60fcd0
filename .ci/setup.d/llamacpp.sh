# llama.cpp and the tutorial's model for it. dynamo.sh has fetched that model, and aiperf.
if [ ! -x "$TOOLS/llama.cpp/bin/llama-server" ]; then
    micromamba create --quiet --yes --prefix "$TOOLS/llama.cpp" --channel conda-forge 'llama.cpp=*=cpu*'
fi
[ -s "$SMOLLM2/model.gguf" ] || "$TOOLS/serving/bin/python" tools/to-gguf "$SMOLLM2" >/dev/null
export SERVING_PATH="$SERVING_PATH:$TOOLS/llama.cpp/bin"
