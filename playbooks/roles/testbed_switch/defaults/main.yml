---
# Make the variant the default, once its mode is proven.
testbed_switch_persist: false
# Boot by kexec, which skips the firmware.
testbed_switch_kexec: false
# Reboot even if the node runs the variant already.
testbed_switch_fresh: false
# Seconds that the booted node waits to be confirmed, before it falls back.
testbed_switch_timeout: 600
# Seconds for firmware, twice over in case of a fall-back. Large servers take minutes.
testbed_switch_firmware: 900
