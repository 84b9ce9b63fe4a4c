---
# The CPUs' frequency governor.
testbed_quiet_governor: performance
# Transparent huge pages decide how large DMA mappings can be. The same as on NixOS.
testbed_quiet_huge_pages: madvise
# False steadies the clock, at the price of measuring a machine that nobody runs.
testbed_quiet_turbo: true
# The units that are stopped.
testbed_quiet_units:
  - apt-daily.timer
  - apt-daily-upgrade.timer
  - e2scrub_all.timer
  - fstrim.timer
  - fwupd-refresh.timer
  - irqbalance.service
  - man-db.timer
  - motd-news.timer
