---
# The host of the catalogue. A node whose IOMMU is of another vendor is refused.
testbed_host: ""
# Holds `nix/`, `cache/`, `kernel/` and `results/`, and the first run fixes it. By default it is
# `iommu-testbed` on the largest local file system, or `/srv/iommu-testbed` if that is the root.
testbed_data_dir: ""
# The variant for `switch.yml` and `verify.yml`.
testbed_variant: ""
# The PCI address to prove; by default the GPUs.
testbed_device: ""
# Allows `switch.yml` and `restore.yml` to reboot.
testbed_reboot: false
# Also builds the pinned kernel with the ACS patch, on the node, as the packages
# `linux-{image,headers}-RELEASE-acs`. This is a whole kernel build.
testbed_kernel_acs: false
# A study's file. The kernels and NVIDIA modules that its arms declare are built on the node.
testbed_study: ""
