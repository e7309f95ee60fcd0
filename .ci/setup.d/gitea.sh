# A real forge for the bot's end-to-end tests, and GitHub's published description of its API.
if [ ! -x "$TOOLS/gitea/bin/gitea" ]; then
    micromamba create --quiet --yes --prefix "$TOOLS/gitea" --channel conda-forge gitea
fi
export GITEA="$TOOLS/gitea/bin/gitea"

export GITHUB_OPENAPI="$TOOLS/github-openapi/api.github.com.json"
if [ ! -s "$GITHUB_OPENAPI" ]; then
    command -v npm >/dev/null || { apt-get update -qq && apt-get install -y -qq --no-install-recommends npm; }
    mkdir -p "$TOOLS/github-openapi"
    (
        cd "$TOOLS/github-openapi"
        npm pack --silent @octokit/openapi@24.0.0 >/dev/null
        tar -xzOf octokit-openapi-*.tgz package/generated/api.github.com.json >draft
        mv draft "$GITHUB_OPENAPI"
        rm octokit-openapi-*.tgz
    )
fi
