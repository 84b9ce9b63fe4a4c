---
# A source tarball on the node, for every patched kernel. Give one where the mirror has no
# `linux-source` package of the pinned version, as is likely on Ubuntu.
testbed_kernel_acs_source: ""
# The configuration of those kernels, as a path on the node; by default the pinned kernel's.
testbed_kernel_acs_config: ""
