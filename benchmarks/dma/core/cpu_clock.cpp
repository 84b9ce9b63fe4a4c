#include "core/cpu_clock.h"

#include <cstdint>

#include "core/sampler.h"
#include "core/statistics.h"

namespace dma {

double cpu_step_ns() {
    constexpr int steps = 4000;
    uint64_t value = 3;
    const double start = now_us();
    for (int i = 0; i < steps; ++i) {
        value *= value;
        asm volatile("" : "+r"(value));  // Or the compiler would drop the loop.
    }
    return (now_us() - start) * 1e3 / steps;
}

void report_cpu_clock(const std::vector<double>& steps, const Fields& where, Report& report) {
    // Not the extremes, which are interrupts.
    const double drift = (quantile(steps, 0.95) / quantile(steps, 0.05) - 1) * 100;
    report.sample("cpu_step_time", median(steps), where);
    report.sample("cpu_drift", drift, where);
    if (drift <= 2) return;
    report.note(
        "The CPU's clock moved by over 2% (see cpu_drift), and transfers slow down with it. "
        "For steadier figures, use an idle machine with a fixed clock.");
}

}  // namespace dma
