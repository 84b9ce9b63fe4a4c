// The driver's arguments. Defaults and ranges are declared once, in each benchmark.toml.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace dma {

class Params {
public:
    // `KEY=VALUE` words, with `--` between points.
    static std::vector<Params> parse(const std::vector<std::string>& words);

    const std::string& text(const std::string& key) const;
    double number(const std::string& key) const;
    size_t count(const std::string& key, size_t least = 0) const;
    size_t power_of_two(const std::string& key, size_t least) const;
    bool flag(const std::string& key) const;

    // The positions in `names` that the value selects: one name, or `all` but the last `apart`.
    std::vector<size_t> selection(const std::string& key, const std::vector<std::string>& names,
                                  size_t apart = 0) const;

    // The powers of two from `min_bytes` to `max_bytes`, `factor` apart.
    std::vector<size_t> sizes(size_t least, size_t factor = 2) const;

private:
    [[noreturn]] void reject(const std::string& key, const std::string& expected) const;
    std::map<std::string, std::string> values_;
};

}  // namespace dma
