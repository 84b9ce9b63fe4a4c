"""The choice between KVM and emulation, on a host whose device, CPU and QEMU are stand-ins."""

import os

import pytest

from iommu_testbed.vm import qemu

BOOTS = "exit 0"
HANGS = "echo 'KVM internal error. Suberror: 1' >&2; exec sleep 600"


@pytest.fixture
def host(tmp_path, monkeypatch):
    def make(flags, firmware, *, device=True):
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu {flags} hypervisor\n")
        if device:
            (tmp_path / "kvm").touch()
        (binary := tmp_path / "qemu-system-x86_64").write_text(f"#!/bin/sh\n{firmware}\n")
        binary.chmod(0o755)

    monkeypatch.setattr(qemu, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(qemu, "_KVM_DEVICE", tmp_path / "kvm")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TESTBED_ACCEL", raising=False)
    return make


@pytest.mark.parametrize(
    ("flags", "firmware", "device", "expected"),
    [
        ("vmx", BOOTS, True, "kvm"),
        ("svm svm_lock", BOOTS, True, "kvm"),
        ("sse2", BOOTS, True, "tcg"),
        ("vmx", HANGS, True, "tcg"),
        ("vmx", "exit 1", True, "tcg"),
        ("vmx", BOOTS, False, "tcg"),
    ],
)
def test_kvm_needs_its_device_the_cpu_and_a_passed_probe(host, flags, firmware, device, expected):
    host(flags, firmware, device=device)
    assert qemu.accelerator("x86_64") == expected


def test_the_users_choice_replaces_the_probe(host, monkeypatch):
    host("sse2", HANGS)
    monkeypatch.setenv("TESTBED_ACCEL", "KVM")
    assert (qemu.accelerator("x86_64"), qemu.accelerator("aarch64")) == ("kvm", "tcg")
