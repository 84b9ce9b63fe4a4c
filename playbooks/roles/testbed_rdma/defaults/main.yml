---
# What is installed on a host with `rdma = true`.
testbed_rdma_packages: [rdma-core, ibverbs-providers, ibverbs-utils, infiniband-diags, perftest]
