// Watches the measuring core's clock, which sysfs does not show in a VM.
#pragma once

#include <vector>

#include "core/report.h"

namespace dma {

// The nanoseconds of one multiplication that waits for the one before it. That is a fixed number
// of cycles, even when the core's other thread is busy. Asking takes a few microseconds.
double cpu_step_ns();

// Reports the usual step and how far the steps spread, with a note if transfers would show it.
void report_cpu_clock(const std::vector<double>& steps, const Fields& where, Report& report);

}  // namespace dma
