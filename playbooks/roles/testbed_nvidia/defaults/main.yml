---
# True once DKMS's key is enrolled with mokutil, or will be at the next boot.
testbed_nvidia_key_enrolled: false
# A version or a branch, in place of the host's pin.
testbed_nvidia_driver: ""
# For a VM's guest, which has no NVSwitches: no fabric manager, and so no NVLink through them.
testbed_nvidia_guest: false
