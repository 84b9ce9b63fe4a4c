{
  buildShellBenchmark,
  coreutils,
  iperf3,
  iproute2,
}:
buildShellBenchmark {
  tools = [
    coreutils
    iperf3
    iproute2
  ];
}
