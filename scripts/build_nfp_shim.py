#!/usr/bin/env python3
"""Builds the firmware shim with the nfp driver's unmodified BPF code, for the 6.12 guest."""

import shutil
from pathlib import Path

from guest import CACHE, kernel, output, unpack

SHIM = Path(__file__).resolve().parents[1] / "nic/shim"
DRIVER = "linux-source-6.12/drivers/net/ethernet/netronome/nfp"


def main() -> None:
    root, release = kernel("6.12")
    base = release.removesuffix("-amd64")
    headers, build = root / "headers", root / "shim"
    if not headers.exists():
        packages = [f"linux-headers-{release}", f"linux-headers-{base}-common"]
        unpack([*packages, f"linux-kbuild-{base}"], headers)

    build.mkdir(exist_ok=True)
    if not (build / "nfp").exists():
        source = CACHE / "source"
        shutil.rmtree(source, ignore_errors=True)
        unpack(["linux-source-6.12"], source)
        output("tar", "-xf", source / "usr/src/linux-source-6.12.tar.xz", DRIVER, cwd=source)
        (source / DRIVER).rename(build / "nfp")
        shutil.rmtree(source)
    shutil.copytree(SHIM, build, dirs_exist_ok=True)

    # The packaged Makefile names the place where the headers would be installed.
    common = headers / f"usr/src/linux-headers-{base}-common"
    objects = headers / f"usr/src/linux-headers-{release}"
    output(
        "make",
        "-s",
        "-j2",
        "-C",
        common,
        f"O={objects}",
        f"M={build}",
        "CONFIG_DEBUG_INFO_BTF_MODULES=",
        "modules",
    )


if __name__ == "__main__":
    main()
