"""What every kind of target offers. Callers ask what it can do, and never what class it is."""

import socket
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from iommu_testbed.errors import InputError
from iommu_testbed.system.machine import Machine, on_option
from iommu_testbed.targets.request import AS_IT_IS, BootRequest

if TYPE_CHECKING:
    from iommu_testbed.targets.node.target import Switched


def switch_hint(name: str, request: BootRequest) -> str:
    return f"To boot into it, run: testbed switch {request.name}{on_option(name)} --reboot"


class Target(ABC):
    """A place where things run."""

    name: str
    """As `--on` spells it."""
    disposable: bool = False
    """Every `boot` starts a machine of its own, so nothing needs permission to reboot."""
    emulated: bool = False
    """It boots in seconds, and has no GPU."""
    host: str | None = None
    """Its host in the catalogue, if the inventory names one."""
    local: bool = False
    """It is this machine: its reboot ends this process, and starts the command again."""
    revivable: bool = False
    """The user has named a command that power-cycles it."""

    def revive(self) -> bool:
        """If it does not answer, run that command. Says whether it did."""
        return False

    def resumed(self) -> bool:
        """Whether this process goes on after such a reboot, and has yet to take that boot."""
        return False

    def peer_address(self) -> str:
        """Where the other nodes of a job reach it."""
        return socket.gethostname()

    def uses(self) -> list[tuple[str, str]]:
        """The kind and the name of each catalogue entry that it may be made from."""
        return []

    def supplier(self) -> "Target | None":
        """The node whose cache it reads, where it has no network to fill its own."""
        return None

    def within(self, node: "Target") -> "Target":
        """This target as an arm of a study on `node`, which may be rebooted for it."""
        return self

    def check(self, request: BootRequest) -> None:
        """Raise if it is known, without touching anything, that `request` cannot be met here."""
        if request.append:
            raise InputError(
                "--append rehearses parameters in the lab, and nowhere else.", "Add --on lab:intel."
            )

    def stock(self, request: BootRequest) -> object:
        """Build or download what this boot needs, so that a mistake shows before a study begins."""
        return None

    @abstractmethod
    def boot(self, request: BootRequest = AS_IT_IS) -> AbstractContextManager[Machine]:
        """A machine on which the caller must still prove the variant that it asked for."""

    def switch(self, request: BootRequest, *, persist: bool, dry_run: bool) -> "Switched":
        """Arrange the next boot, and with `request.reboot` take it and prove it."""
        raise InputError(
            f"{self.name} starts afresh for every command, so it has nothing to switch.",
            f"Boot and prove a variant there with: testbed verify VARIANT --on {self.name}",
        )

    def fix(self, request: BootRequest) -> str:
        """The next step for a user who asked for a variant here and did not get it."""
        return switch_hint(self.name, request)
