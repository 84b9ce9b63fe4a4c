"""`python -m support.power_cycle FOLDER` is the power switch of the guest that runs there."""

import sys

from support.node import qmp

if __name__ == "__main__":
    qmp(sys.argv[1], "set-action", {"reboot": "reset"})
    qmp(sys.argv[1], "system_reset")
    qmp(sys.argv[1], "cont")
