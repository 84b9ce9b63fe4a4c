"""Each NixOS module by itself, in a system that knows nothing else of the testbed."""

import re

import pytest
from support.command import ROOT
from support.nix import literal

pytestmark = pytest.mark.slow
ALONE = '(import (flake + "/tests/nix/alone.nix") flake)'
INTEL = {"platform": "intel"}
GPU = "0000:3b:00.0"
JOB_PORTS = [{"from": 20000, "to": 31999}, {"from": 32768, "to": 60999}]
# Only evaluated, so the hashes need not be any file's.
NO_FABRIC = dict.fromkeys(["sha256_64bit", "openSha256", "persistencedSha256"], 64 * "0")

# The module, its options, other options, and the message.
REFUSALS = [
    (
        "iommu",
        INTEL | {"variant": "strcit"},
        {},
        "there is no variant strcit. Choose from: acs-off",
    ),
    ("iommu", {"platform": "arm", "variant": "off"}, {}, "off cannot exist on arm. Arm has no"),
    ("iommu", INTEL | {"variant": "acs-off"}, {}, "names PCI ports, and ports.acs is not set"),
    ("iommu", INTEL | {"variant": "acs-override"}, {}, "needs a patched kernel. Set testbed.iommu"),
    ("iommu", INTEL, {"boot": {"kernelParams": ["iommu=pt"]}}, "has iommu=pt, which would apply"),
    ("nvidia", {"generation": "pascal", "module": "open"}, {}, "pascal GPUs lack the GSP"),
    ("nvidia", {"generation": "blackwell", "module": "proprietary"}, {}, "only with the open"),
    ("nvidia", {"generation": "pascal", "version": "595.84"}, {}, "595.84 has dropped pascal"),
    ("nvidia", {"generation": "blackwell", "version": "550.1"}, {}, "550.1 predates blackwell"),
    ("nvidia", {"generation": "ada", "version": "595.84"}, {}, "no hashes for driver 595.84"),
    ("nvidia", {"generation": "ada", "gsp": False}, {}, "cannot run without the GSP firmware"),
    ("nvidia", {"generation": "volta", "gsp": True}, {}, "volta GPUs have no GSP"),
    (
        "nvidia",
        {"generation": "hopper", "fabricManager": True, "version": "590.1"}
        | {"releases": {"590.1": NO_FABRIC}},
        {},
        "driver 590.1 has no fabricmanagerSha256",
    ),
    (
        "vfio",
        {"ids": ["10de:15f7"]},
        {"boot": {"kernelParams": ["amd_iommu=off"]}},
        "cannot bind a device under amd_iommu=off",
    ),
    (
        "vfio",
        {"devices": [GPU]},
        {"boot": {"initrd": {"systemd": {"enable": False}}}},
        "binding by address needs boot.initrd.systemd.enable",
    ),
    ("quiet", {}, {"system": {"autoUpgrade": {"enable": True}}}, "in the middle of a study"),
    ("cloudlab", {"blockstore": {"holdsNixStore": True}}, {}, "needs testbed.cloudlab.blockstore"),
    ("cloudlab", {"lan": {"eno1": "10.10.1.1/24"}}, {}, "eno1 is no MAC address"),
    (
        "cloudlab",
        {"controlMac": "02:00:00:00:00:0a", "lan": {"02000000000A": "10.10.1.1/24"}},
        {},
        "is the port on the control network",
    ),
    *(
        ("cloudlab", {}, {"testbed": {"peers": {"enable": True, kind: [peer]}}}, f"{peer} could be")
        for kind, peer in [("interfaces", "eno1"), ("addresses", "172.16.0.0/12")]
    ),
    *(
        ("peers", {"addresses": [network]}, {}, f"{network} is no private network")
        for network in ["0.0.0.0/0", "10.0.0.0/7", "172.32.0.0/16", "192.0.2.0/24"]
    ),
    (
        "peers",
        {"addresses": ["10.0.0.1"]},
        {"services": {"firewalld": {"enable": True}}, "networking": {"nftables": {"enable": True}}},
        "does not work with firewalld",
    ),
    (
        "ssh",
        {},
        {"services": {"openssh": {"settings": {"PasswordAuthentication": True}}}},
        "logins are by key only",
    ),
]

# The module, its options, and NixOS options with something that each must then hold.
EFFECTS = [
    (
        "iommu",
        INTEL | {"variant": "acs-off", "without": ["off"], "ports": {"acs": [GPU, GPU]}},
        {
            # This system boots by GRUB.
            "boot.kernelParams": f'"pci=disable_acs_redir={GPU};{GPU}"',
            "testbed.iommu.arms": ["acs-off", "ats", "lazy", "noats", "pt", "strict"],
        },
    ),
    (
        "nvidia",
        {"generation": "ampere", "module": "proprietary", "gsp": False, "peermem": True},
        {
            "boot.extraModprobeConfig": "NVreg_EnableGpuFirmware=0",
            "boot.kernelModules": "nvidia_peermem",
            "hardware.graphics.enable": True,
            "systemd.services.nvidia-persistenced.wantedBy": "multi-user.target",
        },
    ),
    (
        "rdma",
        {"subnetManagerPorts": ["0x0002c90300000001"]},
        {
            "boot.initrd.kernelModules": "mlx5_ib",
            "systemd.settings.Manager.DefaultLimitMEMLOCK": "infinity",
            'systemd.services."opensm@0x0002c90300000001".enable': True,
        },
    ),
    (
        "vfio",
        {"devices": [GPU], "hugePages": {"count": 8}},
        {
            "boot.initrd.systemd.services.testbed-vfio-bind.serviceConfig.ExecStart": GPU,
            "boot.kernelParams": "hugepages=8",
            "systemd.settings.Manager.DefaultLimitMEMLOCK": "infinity",
            "virtualisation.libvirtd.enable": True,
        },
    ),
    (
        "vfio",
        {"unsafeNoIommu": True, "libvirt": False},
        {"boot.kernelParams": "vfio.enable_unsafe_noiommu_mode=1"},
    ),
    (
        "quiet",
        {"transparentHugePages": "never"},
        {
            "boot.kernelParams": "transparent_hugepage=never",
            "powerManagement.cpuFreqGovernor": "performance",
        },
    ),
    (
        "cloudlab",
        {"console": "ttyS1", "blockstore": {"device": "/dev/sdb", "holdsNixStore": True}},
        {
            "boot.kernelParams": "console=ttyS1,115200",
            'fileSystems."/nix".device': "/mydata/nix",
            'systemd.network.networks."10-control".networkConfig.DHCP': "ipv4",
        },
    ),
    (
        "cloudlab",
        {"lan": {"02000000000A": "10.10.1.1/24"}},
        {
            'systemd.network.links."05-lan-02000000000a".matchConfig': {
                "PermanentMACAddress": "02:00:00:00:00:0a"
            },
            "networking.firewall.interfaces.testbed-lan.allowedTCPPortRanges": JOB_PORTS,
            "networking.firewall.allowedTCPPortRanges": [],
        },
    ),
    (
        "peers",
        {"interfaces": ["ib0"], "addresses": ["192.0.2.11", "172.31.0.0/16"]},
        {
            "networking.firewall.interfaces.ib0.allowedTCPPortRanges": JOB_PORTS,
            "networking.firewall.extraCommands": "-s 192.0.2.11 -p tcp --dport 20000:31999 ",
            "networking.firewall.allowedTCPPortRanges": [],
        },
    ),
    (
        "ssh",
        {"authorizedKeys": ["ssh-ed25519 AAAA"]},
        {"users.users.root.openssh.authorizedKeys.keys": "ssh-ed25519 AAAA"},
    ),
    (
        "boot",
        {},
        {
            "boot.kernelParams": "panic=10",
            "systemd.services.testbed-boot-guard.wantedBy": "sysinit.target",
        },
    ),
]


def system(module, options, others=None):
    settings = dict(others or {})
    settings["testbed"] = {module: {"enable": True, **options}, **settings.get("testbed", {})}
    return f'({ALONE} "{module}" {literal(settings)})'


def failures(config):
    return f"(map (a: a.message) (builtins.filter (a: !a.assertion) {config}.assertions))"


@pytest.mark.parametrize("module", dict.fromkeys(case[0] for case in REFUSALS))
def test_each_assertion_names_the_machine_and_the_reason(flake, module):
    cases = [case for case in REFUSALS if case[0] == module]
    found = flake.eval("[ {} ]".format(" ".join(failures(system(*case[:3])) for case in cases)))
    for case, messages in zip(cases, found, strict=True):
        assert len(messages) == 1, (case, messages)
        assert messages[0].startswith("theirs: ")
        assert case[3] in messages[0]


def test_an_impossible_driver_fails_the_whole_system(flake):
    pascal = system("nvidia", {"generation": "pascal", "version": "595.84"})
    done = flake.try_eval(f"{pascal}.system.build.toplevel.drvPath")
    assert done.returncode != 0
    assert "theirs: testbed.nvidia: driver 595.84 has dropped pascal" in done.stderr


@pytest.mark.parametrize(("module", "options", "effects"), EFFECTS, ids=[e[0] for e in EFFECTS])
def test_a_module_works_alone(flake, module, options, effects):
    values = " ".join(f"(c.{option})" for option in effects)
    failed, warnings, *found = flake.eval(
        f"let c = {system(module, options)}; in [ {failures('c')} c.warnings {values} ]"
    )
    assert (failed, warnings) == ([], [])
    for (option, wanted), value in zip(effects.items(), found, strict=True):
        assert wanted in value if isinstance(wanted, str) else wanted == value, (option, value)


def test_a_bad_pci_address_is_a_type_error(flake):
    done = flake.try_eval(
        system("vfio", {"devices": ["3b:00.0; reboot"]}) + ".testbed.vfio.devices"
    )
    assert "is not of type `PCI address" in done.stderr


@pytest.mark.parametrize(
    ("option", "value"),
    [("addresses", "10.0.0.1 -j ACCEPT"), ("addresses", "10.0.0.256"), ("interfaces", "default")],
)
def test_a_bad_peer_is_a_type_error(flake, option, value):
    done = flake.try_eval(f"{system('peers', {option: [value]})}.testbed.peers.{option}")
    assert "is not of type" in done.stderr


def test_peers_follow_nftables_and_the_kernels_port_range(flake):
    others = {
        "networking": {"nftables": {"enable": True}},
        "boot": {"kernel": {"sysctl": {"net.ipv4.ip_local_port_range": "40000\t41000"}}},
    }
    failed, rules = flake.eval(
        f"let c = {system('peers', {'addresses': ['10.10.1.0/24']}, others)}; "
        f"in [ {failures('c')} c.networking.firewall.extraInputRules ]"
    )
    assert failed == []
    assert rules.splitlines() == [
        "ip saddr 10.10.1.0/24 tcp dport 20000-31999 accept",
        "ip saddr 10.10.1.0/24 tcp dport 40000-41000 accept",
    ]


def test_the_option_reference_is_current(flake):
    assert (
        flake.eval("flake.lib.optionReference")
        == (ROOT / "docs/reference/nixos-options.md").read_text()
    )


def test_the_drivers_hashes_are_those_of_nixpkgs(flake, nixpkgs):
    theirs = (nixpkgs / "pkgs/os-specific/linux/nvidia-x11/default.nix").read_text()
    for version, release in flake.eval('import (flake + "/modules/nvidia/releases.nix")').items():
        blocks = "".join(re.findall(rf'version = "{version}";.*?\n  }};', theirs, re.DOTALL))
        if not blocks:
            pytest.skip(f"this nixpkgs no longer has driver {version}")
        for key in release.keys() - {"url"}:
            assert f'{key} = "{release[key]}"' in blocks
