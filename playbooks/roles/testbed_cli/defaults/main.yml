---
# The checkout, on the controller, that is installed.
testbed_cli_source: "{{ testbed_checkout }}"
# For a node with no package index: a folder on it with the wheels of requirements/setup.txt.
testbed_cli_wheels: ""
# Triton compiles against Python's headers, and nsys reads its traces with elfutils' libdw.
testbed_cli_gpu_packages: [gcc, libc6-dev, python3-dev, elfutils, libnuma1]
# The positive controls, and perf for the probe iotlb.
testbed_cli_tools: >-
  {{ ['fio', 'iperf3',
      'linux-perf' if testbed_node.distribution == 'debian' else 'linux-tools-' ~ testbed_node.kernel] }}
