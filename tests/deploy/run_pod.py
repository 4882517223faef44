"""Runs a pod without a kubelet: run_pod.py DIRECTORY < POD_OR_WORKLOAD.json

Each container gets its arguments, variables, volumes and user in a read-only root that holds
$CACHE_BIN and the host's programs. ConfigMaps and Secrets come from the API server. A claim is
DIRECTORY/claims/NAME. The process becomes the pod's first container, so signals reach it.
"""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def contents(kind: str, name: str) -> dict[str, str]:
    data: dict[str, str] = json.loads(subprocess.check_output(["kubectl", "get", kind, name, "-o", "json"]))["data"]
    return {key: base64.b64decode(value).decode() if kind == "secret" else value for key, value in data.items()}


def make_volume(volume: Json, directory: Path, group: int) -> Path:
    if "persistentVolumeClaim" in volume:
        path = directory / "claims" / str(volume["persistentVolumeClaim"]["claimName"])
        path.mkdir(parents=True, exist_ok=True)
    else:
        path = Path(tempfile.mkdtemp(dir=directory))
    os.chown(path, 0, group)
    path.chmod(0o2775)
    files = {}
    if "configMap" in volume:
        files = contents("configmap", volume["configMap"]["name"])
    elif "secret" in volume:
        files = contents("secret", volume["secret"]["secretName"])
    for name, text in files.items():
        (path / name).write_text(text)
    return path


def variables(container: Json) -> dict[str, str]:
    found = {"PATH": "/image/bin:/usr/bin"}
    for source in container.get("envFrom", []):
        found |= contents("secret", source["secretRef"]["name"])
    for variable in container.get("env", []):
        if "valueFrom" in variable:
            secret = variable["valueFrom"]["secretKeyRef"]
            found[variable["name"]] = contents("secret", secret["name"])[secret["key"]]
        else:
            found[variable["name"]] = variable["value"]
    return found


def make_root(directory: Path) -> Path:
    root = Path(tempfile.mkdtemp(dir=directory))
    root.chmod(0o755)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "image/bin").mkdir(parents=True)
    shutil.copy(os.environ["CACHE_BIN"], root / "image/bin/talos-image-cache")
    (root / "etc").mkdir()
    shutil.copy(directory / "hosts", root / "etc/hosts")
    return root


def command(container: Json, volumes: dict[str, Path], user: str, root: Path) -> list[str]:
    mounts = [(Path(path), path, "ro") for path in ("/usr", "/etc/ssl", "/dev", "/proc")]
    for mount in container.get("volumeMounts", []):
        mounts.append((volumes[mount["name"]], mount["mountPath"], "ro" if mount.get("readOnly") else "rw"))
    steps = []
    for source, target, mode in mounts:
        Path(f"{root}{target}").mkdir(parents=True)
        steps.append(shlex.join(["mount", "--bind", "-o", mode, str(source), f"{root}{target}"]))

    environment = variables(container)
    words = container.get("command", ["talos-image-cache"]) + container.get("args", [])
    words = [re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], word) for word in words]
    settings = [f"{name}={value}" for name, value in environment.items()]
    steps.append(shlex.join(["exec", "chroot", f"--userspec={user}", str(root), "env", "-i", *settings, *words]))
    return ["unshare", "--mount", "sh", "-ec", "\n".join(steps)]


def main() -> None:
    directory = Path(sys.argv[1])
    spec = json.load(sys.stdin)["spec"]
    pod = spec["template"]["spec"] if "template" in spec else spec
    claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", [])]
    sources = pod.get("volumes", []) + [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    identity = pod["securityContext"]
    volumes = {source["name"]: make_volume(source, directory, identity["fsGroup"]) for source in sources}
    user = f"{identity['runAsUser']}:{identity['runAsGroup']}"
    for container in pod.get("initContainers", []):
        subprocess.run(command(container, volumes, user, make_root(directory)), check=True)
    os.execvp("unshare", command(pod["containers"][0], volumes, user, make_root(directory)))


if __name__ == "__main__":
    main()
