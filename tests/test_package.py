"""The Debian package, unpacked outside the checkout, and the Kubernetes manifest."""

import contextlib
import json
import os
import re
import secrets
import subprocess

import pytest
import yaml

from harness.namespace import Namespace
from harness.packets import v4
from harness.shunt import BINARY, ROOT, wait_until
from harness.tools import assert_fast, get, need, output, running

MANIFEST = ROOT / "deploy/kubernetes/shunt.yaml"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    need("dpkg-deb", "patchelf")
    folder = tmp_path_factory.mktemp("package")
    output(ROOT / "deploy/debian/build", folder)
    (file,) = folder.glob("*.deb")
    output("dpkg-deb", "--raw-extract", file, folder / "root")
    return folder / "root"


def test_its_service_command_accelerates(device, shunt, package):
    unit = (package / "lib/systemd/system/shunt.service").read_text()
    command = re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1].split()
    command = [f"{package}{word}" if word[0] == "/" else word for word in command]
    with running(device.router, *command, cwd="/") as daemon:
        wait_until(lambda: shunt.attempt("sync").returncode == 0, "it answers")
        assert_fast(device, shunt, v4())
        shunt.run("stop")
        assert daemon.wait(60) == 0
    assert not list(package.glob("**/*.wants"))
    assert "enable " not in (package / "DEBIAN/postinst").read_text()


def test_systemd_accepts_the_unit(package, tmp_path):
    need("systemd-analyze", "man")
    unit = (package / "lib/systemd/system/shunt.service").read_text()
    (tmp_path / "shunt.service").write_text(unit.replace("=/usr/bin", f"={package}/usr/bin"))
    environment = os.environ | {"MANPATH": f"{package}/usr/share/man"}
    command = ["systemd-analyze", "verify", tmp_path / "shunt.service"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "shunt" in done.stderr) == (0, False), done.stderr


def test_every_commented_setting_is_valid(shunt, package, tmp_path):
    text = re.sub(
        r"^#(?=\S)", "", (package / "etc/shunt/shunt.toml").read_text(), flags=re.MULTILINE
    )
    (tmp_path / "shunt.toml").write_text(text)
    (tmp_path / "hash.key").write_text(secrets.token_hex())
    (tmp_path / "middlebox.rules").write_text("enable eth0")
    plan = shunt.json(f"plan --config {tmp_path}/shunt.toml")
    (port,) = [one for one in plan["interfaces"] if one["name"] == "eth0"]
    assert {"middlebox", "custom"} <= {stage["stage"] for stage in port["stages"]}


def test_a_c_program_builds_and_runs_against_it(device, package, tmp_path):
    (described,) = package.glob("usr/lib/*/pkgconfig/shunt.pc")
    flags = output(
        "pkg-config", f"--define-variable=prefix={package}/usr", "--cflags", "--libs", described
    )
    example = package / "usr/share/doc/shunt/examples/accelerate.c"
    output("cc", "-o", tmp_path / "accelerate", example, *flags.split())
    assert "libshunt.so.0" in output("readelf", "-d", tmp_path / "accelerate")
    environment = os.environ | {"LD_LIBRARY_PATH": str(described.parents[1])}
    assert "packets were fast" in device.router.run([tmp_path / "accelerate", "0"], env=environment)


def test_each_command_has_a_man_page_and_completes(package):
    commands = set(re.findall(r"^  ([a-z]+)  ", output(BINARY, "--help"), re.MULTILINE)) - {"help"}
    pages = {page.name for page in package.glob("usr/share/man/man1/*")}
    assert "capture" in commands
    assert {f"shunt-{command}.1.gz" for command in commands} <= pages
    script = f". {package}/usr/share/bash-completion/completions/shunt\n"
    script += "COMP_WORDS=(shunt run --sha); COMP_CWORD=2; _shunt shunt --sha run; echo $COMPREPLY"
    assert output("bash", "-c", script) == "--shadow\n"


def test_the_pod_runs_as_the_manifest_says_and_passes_its_probes(device, shunt, tmp_path):
    _, settings, daemons = yaml.safe_load_all(MANIFEST.read_text())
    (container,) = daemons["spec"]["template"]["spec"]["containers"]
    for name, text in settings["data"].items():
        (tmp_path / name).write_text(text)
    shunt.start(" ".join(container["args"][1:]).replace("/etc/shunt", str(tmp_path)))
    for probe in ("startup", "liveness", "readiness"):
        asked = container[f"{probe}Probe"]["httpGet"]
        assert get(device.router, asked["path"], asked["port"], asked["host"])[0] == 200
    assert_fast(device, shunt, v4())
    assert container["image"].endswith(output(BINARY, "--version").split()[1])


def test_a_real_api_server_admits_the_manifest(tmp_path):
    need("kube-apiserver", "etcd", "kubectl", "openssl")
    token, key = secrets.token_hex(), tmp_path / "key"
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters")
    output("openssl", "genrsa", "-out", key, "2048")
    server = ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--allow-privileged"]
    server += [
        "--bind-address=127.0.0.1",
        "--advertise-address=192.0.2.1",
        f"--cert-dir={tmp_path}",
    ]
    server += [f"--token-auth-file={tmp_path}/tokens", "--service-account-issuer=test"]
    server += [f"--service-account-{kind}-file={key}" for kind in ("key", "signing-key")]
    client = ["kubectl", "--server=https://127.0.0.1:6443", f"--token={token}", "--namespace=shunt"]
    client += [f"--certificate-authority={tmp_path}/apiserver.crt", f"--cache-dir={tmp_path}"]
    with contextlib.closing(Namespace()) as cluster, contextlib.ExitStack() as stack:
        cluster.ip(["link set lo up"])
        for command in (["etcd", f"--data-dir={tmp_path}/etcd"], server):
            stack.enter_context(running(cluster, *command, stderr=subprocess.DEVNULL))
        wait_until(
            lambda: cluster.attempt([*client, "get", "--raw=/readyz"]).stdout == "ok",
            "it is ready",
            180,
        )
        apply = [*client, "apply", "--validate=strict", "--warnings-as-errors", "-f"]
        cluster.run([*apply, MANIFEST])
        cluster.run([*client, "set", "image", "daemonset/shunt", "shunt=shunt:next"])
        daemons = json.loads(cluster.run([*client, "get", "daemonset/shunt", "-o", "json"]))
        assert daemons["metadata"]["generation"] == 2
        assert daemons["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0

        # What the controllers would make.
        cluster.run([*client, "create", "serviceaccount", "default"])
        pod = daemons["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"]["name"] = "shunt-1"
        assert "created" in cluster.run([*apply, "-"], input=json.dumps(pod))
