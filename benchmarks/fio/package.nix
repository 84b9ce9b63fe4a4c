{
  buildShellBenchmark,
  coreutils,
  fio,
}:
buildShellBenchmark {
  tools = [
    coreutils
    fio
  ];
}
