"""Other releases of QEMU and Linux, from Debian's archive. Nothing is installed on this machine."""

import os
import shutil
import subprocess
from pathlib import Path

from support.command import ROOT, run_testbed

from iommu_testbed.system.cache import cached
from iommu_testbed.system.mirror import mirrors

QEMU = {"5.2": ["bullseye"], "11": ["trixie", "trixie-backports"]}
LINUX = {"6.1": "bookworm", "7": "trixie-backports"}


def qemu_folder(release):
    """A folder of launchers for the QEMU of a key of QEMU, which runs on its own libraries."""
    suites = QEMU[release]

    def unpack(folder):
        mode = "root" if os.geteuid() == 0 else "chrootless"
        options = [
            f"--mode={mode}",
            "--variant=extract",
            "--include=qemu-system-x86,qemu-system-arm",
        ]
        options.append(f'--aptopt=APT::Default-Release "{suites[-1]}"')
        sources = [f"deb {mirrors()[0]} {suite} main" for suite in suites]
        argv = ["mmdebstrap", "--quiet", *options, suites[0], folder / "root", *sources]
        subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)
        (folder / "bin").mkdir()
        for arch in ("x86_64", "aarch64"):
            shutil.copy(
                Path(__file__).with_name("qemu-launcher"), folder / f"bin/qemu-system-{arch}"
            )

    return cached(f"test-qemu/{release}", unpack) / "bin"


def with_qemu(release):
    """The environment in which that QEMU comes first."""
    return {"PATH": f"{qemu_folder(release)}:{os.environ['PATH']}"}


def node_image_with(catalog, packages, *, without=(), script="", first_kernel="*"):
    """A disk like the node image, locked today, with more packages and without some files."""
    folder = shutil.copytree(ROOT / "images/node", catalog / "images/mine", symlinks=True)
    definition, more = folder / "image.toml", "".join(f'"{name}", ' for name in packages)
    definition.write_text(definition.read_text().replace('"udhcpc",', f'{more}"udhcpc",'))
    for name in without:
        (folder / "root" / name).unlink()
    configure = folder / "configure.sh"
    chosen = f"cd /usr/lib/modules && echo {first_kernel}"
    configure.write_text(configure.read_text().replace("ls /usr/lib/modules", chosen) + script)
    for command in ("lock", "mine"), ("build", "mine", "--out", catalog / "built"):
        done = run_testbed("image", *command, env={"TESTBED_CATALOG": catalog})
        assert done.returncode == 0, done.stderr
    return catalog / "built/disk.raw"


def with_linux(release, catalog):
    """The environment in which the lab boots that kernel, locked as a user would lock it."""
    lab = shutil.copytree(ROOT / "images/lab", catalog / "images/lab") / "image.toml"
    text = lab.read_text().replace('suite = "trixie"', f'suite = "{LINUX[release]}"')
    # Debian 12's kernel lacks it.
    lab.write_text(text.replace('"virtio-iommu", ', ""))
    env = {"TESTBED_CATALOG": catalog}
    done = run_testbed("image", "lock", "lab", "--arch", "x86_64", env=env)
    assert done.returncode == 0, done.stderr
    return env
