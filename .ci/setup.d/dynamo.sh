# Dynamo with its mocker, etcd, NATS and nginx, SGLang's router, aiperf, and SmolLM2, whose tokenizer they use.
# The tests put $SERVING_PATH before PATH. llamacpp.sh needs this script to have run.
serving=$TOOLS/serving
if [ ! -e "$serving/complete" ]; then
    rm -rf "$serving"
    python3 -m venv "$serving"
    "$serving/bin/pip" install --quiet uv
    # ai-dynamo also asks for a package that is not on PyPI. The frontend and the mocker run without it.
    UV_SYSTEM_CERTS=1 "$serving/bin/uv" pip install --quiet --python "$serving" --no-deps \
        ai-dynamo==1.6.1 sglang-router==0.3.2
    UV_SYSTEM_CERTS=1 "$serving/bin/uv" pip install --quiet --python "$serving" \
        aiperf==0.13.0 ai-dynamo-runtime==1.6.1 gguf setproctitle aiohttp certifi 'kubernetes<33' msgspec \
        prometheus-client pyzmq 'redis<9' tqdm transformers typing-extensions zstandard
    touch "$serving/complete"
fi

# Unpacked and not installed, so that no system service starts.
services=$TOOLS/services
if [ ! -x "$services/usr/sbin/nginx" ]; then
    mkdir -p "$services"
    (
        cd "$services"
        fetch() { apt-get download -qq -o APT::Sandbox::User=root etcd-server nats-server nginx; }
        fetch 2>/dev/null || { apt-get update -qq && fetch; }
        for package in ./*.deb; do dpkg-deb --extract "$package" .; done
        rm ./*.deb
    )
fi

export SMOLLM2="$TOOLS/SmolLM2-135M-Instruct"
if [ ! -s "$SMOLLM2/model.safetensors" ] || [ ! -s "$SMOLLM2/tokenizer.json" ]; then
    "$serving/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --quiet --local-dir "$SMOLLM2" \
        --include '*.json' --include model.safetensors >/dev/null
fi
export SERVING_PATH="$serving/bin:$services/usr/bin:$services/usr/sbin"
