# Debian's Groovy is 2.4.21, the version that Jenkins runs pipelines on.
if ! command -v groovy >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends groovy
fi
