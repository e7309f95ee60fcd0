"""Stands in for `enroot import` from the tests' registry. Like enroot 3, it knows no @DIGEST."""

import json
import re
import sys
import urllib.request
from pathlib import Path

imports, _, _, arch, _, output, _, uri = sys.argv[1:]
parts = re.fullmatch(r"docker://(127\.0\.0\.1:\d+)#([a-z0-9/._-]+):([\w.:-]+)", uri)
if parts is None:
    sys.exit(f"[ERROR] Invalid image reference: {uri}")
registry, repository, version = parts.groups()


def get(path):
    accept = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json"
    request = urllib.request.Request(f"http://{registry}/v2/{repository}/{path}", headers={"Accept": accept})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()


manifest = json.loads(get(f"manifests/{version}"))
for entry in manifest.get("manifests", ()):
    if entry["platform"]["architecture"] == {"x86_64": "amd64", "aarch64": "arm64"}[arch]:
        manifest = json.loads(get(f"manifests/{entry['digest']}"))
Path(output).write_bytes(get(f"blobs/{manifest['layers'][0]['digest']}"))
with Path(imports).open("a") as log:
    print(uri, file=log)
