# The tests of working copies use real LFS files.
command -v git-lfs >/dev/null || { apt-get update -qq && apt-get install -y -qq git-lfs; }
