#!/usr/bin/env python3
"""Runs a command under one of Debian's kernels in QEMU, on this machine's files, read-only.

Usage: guest.py 6.12|6.1 [COMMAND...]

Without a command it only fetches and unpacks the kernel. The guest has no network device.
"""

import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parents[1] / "target/guest"
KERNELS = {"6.12": "linux-image-6.12-amd64", "6.1": "linux-image-amd64"}
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p"]
# With programs at random addresses, QEMU translates each again whenever it is run.
QUICKER = "norandmaps mitigations=off init_on_alloc=0 audit=0"
TIME_LIMIT_SECONDS = 3600
STATUS = "guest: exit status "

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o trans=virtio,version=9p2000.L,cache=loose,msize=512000,ro root /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t bpf bpf /host/sys/fs/bpf
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mkdir /host/run/tmp
cp /bin/busybox /modprobe /command /host/run
echo /run/modprobe > /host/proc/sys/kernel/modprobe
exec switch_root /host /run/busybox sh -c 'sh /run/command; /run/busybox poweroff -f'
"""


def output(*command: str | Path, cwd: Path | None = None, feed: str | None = None) -> str:
    return subprocess.run(
        command, cwd=cwd, input=feed, check=True, text=True, stdout=subprocess.PIPE
    ).stdout


def unpack(packages: list[str], target: Path) -> None:
    """Unpacks Debian packages without installing them; `target` appears only once complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        work = Path(name)
        output("apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", *packages, cwd=work)
        for archive in work.glob("*.deb"):
            output("dpkg-deb", "--extract", archive, work / "files")
        (work / "files").rename(target)


def kernel(version: str) -> tuple[Path, str]:
    """The folder with the unpacked kernel, and its release."""
    root = CACHE / version
    if not root.exists():
        depends = output("apt-cache", "depends", KERNELS[version])
        unpack(re.findall(r"Depends: (linux-image-\S+)", depends)[:1], root)
    [modules] = (root / "lib/modules").iterdir()
    if not (modules / "modules.dep.bin").exists():
        output("/sbin/depmod", "--basedir", root, modules.name)
    return root, modules.name


def make_initramfs(work: Path, root: Path, release: str, command: list[str]) -> Path:
    tree = work / "tree"
    for folder in ("bin", "host", "modules"):
        (tree / folder).mkdir(parents=True)
    shutil.copy("/bin/busybox", tree / "bin")

    modprobe = ["/sbin/modprobe", "--dirname", str(root), "--set-version", release]
    steps = output(*modprobe, "--show-depends", "--all", *BOOT_MODULES)
    for order, module in enumerate(dict.fromkeys(re.findall(r"insmod (.+\.ko\S*)", steps))):
        code = subprocess.check_output(["xz", "--decompress", "--stdout", "--force", module])
        (tree / f"modules/{order:02}.ko").write_bytes(code)

    environment = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR=/run/tmp", "HOME=/run/tmp"]
    environment += ["TERM=dumb", f"SHUNT_GUEST={root.name}"]
    scripts = {
        "init": INIT,
        "modprobe": f'#!/bin/sh\nexec {shlex.join(modprobe)} "$@"\n',
        "command": f"cd {shlex.quote(str(Path.cwd()))}\n"
        f"({shlex.join(['env', *environment, *command])} </dev/null 2>&1\n"
        f'echo "{STATUS}$?") | cat\n',
    }
    for name, text in scripts.items():
        (tree / name).write_text(text)
        (tree / name).chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    output("cpio", "--create", "--quiet", "-Hnewc", "-O", work / "initrd", cwd=tree, feed=names)
    return work / "initrd"


def run(version: str, command: list[str]) -> int:
    root, release = kernel(version)
    with tempfile.TemporaryDirectory() as work:
        qemu = [
            *["timeout", "--foreground", str(TIME_LIMIT_SECONDS), "qemu-system-x86_64"],
            *["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio", "-m", "3G"],
            *["-kernel", str(root / f"boot/vmlinuz-{release}")],
            *["-initrd", str(make_initramfs(Path(work), root, release, command))],
            *["-append", f"console=ttyS0 loglevel=1 panic=-1 {QUICKER}"],
            *[
                "-virtfs",
                "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap",
            ],
        ]
        status = None
        with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
            for raw in guest.stdout or []:
                line, _, code = raw.decode(errors="replace").rstrip("\r\n").partition(STATUS)
                if status is None and (line or not code):
                    print(line, flush=True)
                if code:
                    status = int(code)
    if status is None:
        sys.exit(f"error: the {version} guest crashed, or ran for over {TIME_LIMIT_SECONDS} s")
    return status


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in KERNELS:
        print(__doc__, file=sys.stderr)
        return 2
    if platform.machine() != "x86_64":
        sys.exit("error: the guest runs this machine's programs, so it needs an x86-64 machine")
    if len(arguments) == 1:
        kernel(arguments[0])
        return 0
    return run(arguments[0], arguments[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
