---
# For every patched kernel: paths on the node. Empty: the pinned kernel's own source and settings.
testbed_kernel_acs_source: ""
testbed_kernel_acs_config: ""
