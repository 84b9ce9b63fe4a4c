// Tells the testbed's probes which part of the program's life has begun.
#pragma once

#include <string>

namespace dma {

// `label` is a name, and then any KEY=VALUE words. `setup`, `warmup` and `check` are not measured.
void begin_phase(const std::string& label);

}  // namespace dma
