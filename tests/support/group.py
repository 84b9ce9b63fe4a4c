"""An inventory's group of two hosts, both of them this machine behind a real sshd."""

import os
import sys
from pathlib import Path

from support.sshd import PipeServer

from iommu_testbed.system.cache import cache_dir

NAMES = ("first.example", "second.example")
# What a login needs to install a stack as this machine would, if the cache lacks it.
_MIRROR_SETTINGS = ("PIP_", "UV_", "SSL_CERT_")
_NO_OTHER = "Host *\n  ProxyCommand false\n"


def local_pair(folder):
    """The environment in which `--on pair` finds them. Logins have this testbed and its cache."""
    login = {
        **{name: value for name, value in os.environ.items() if name.startswith(_MIRROR_SETTINGS)},
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "TESTBED_CACHE": cache_dir(),
        "OMP_NUM_THREADS": 1,
    }
    stanzas = []
    for name in NAMES:
        server = type("Server", (PipeServer,), {"name": name})(folder / name, login)
        stanzas.append(server.config.read_text().removesuffix(_NO_OTHER))
    (folder / "ssh_config").write_text("".join([*stanzas, _NO_OTHER]))
    (folder / "hosts.ini").write_text("\n".join(["[pair]", *NAMES, ""]))
    return {
        "TESTBED_SSH_CONFIG": str(folder / "ssh_config"),
        "TESTBED_SUDO": "no",
        "ANSIBLE_INVENTORY": str(folder / "hosts.ini"),
    }
