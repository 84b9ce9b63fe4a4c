---
# What is installed for VMs.
testbed_vfio_packages: [libvirt-daemon-system, libvirt-clients, qemu-system-x86, qemu-utils, ovmf]
# Devices that vfio-pci takes at every boot, before their own drivers can, such as `['10de:2c02']`.
testbed_vfio_ids: []
