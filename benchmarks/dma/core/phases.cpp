#include "core/phases.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace dma {

void begin_phase(const std::string& label) {
    const char* listed = std::getenv("TESTBED_PHASES");
    if (!listed) return;
    std::string uptime;
    std::ifstream("/proc/uptime") >> uptime;
    const std::string line = "@phase " + uptime + " " + label + "\n";
    std::istringstream paths(listed);
    for (std::string path; paths >> path;) {
        const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
        if (file < 0) continue;
        // The testbed notices a mark that did not arrive.
        [[maybe_unused]] const ssize_t written = write(file, line.data(), line.size());
        close(file);
    }
}

}  // namespace dma
