#include "core/params.h"

#include <cmath>
#include <cstdlib>

#include "core/failure.h"

namespace dma {

std::vector<Params> Params::parse(const std::vector<std::string>& words) {
    std::vector<Params> points(1);
    for (const std::string& word : words) {
        const size_t equals = word.find('=');
        if (word == "--") {
            points.emplace_back();
        } else if (equals == std::string::npos) {
            throw Failure(Exit::input, "The argument " + word + " has no value. Write KEY=VALUE.");
        } else {
            points.back().values_[word.substr(0, equals)] = word.substr(equals + 1);
        }
    }
    return points;
}

const std::string& Params::text(const std::string& key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) {
        throw Failure(Exit::input, "The parameter " + key +
                                       " is missing. `testbed run` supplies every default.");
    }
    return found->second;
}

void Params::reject(const std::string& key, const std::string& expected) const {
    throw Failure(Exit::input, key + "=" + text(key) + ": " + key + " must be " + expected + ".");
}

double Params::number(const std::string& key) const {
    const char* start = text(key).c_str();
    char* end = nullptr;
    const double value = std::strtod(start, &end);
    if (end == start || *end || !std::isfinite(value)) reject(key, "a number");
    return value;
}

size_t Params::count(const std::string& key, size_t least) const {
    const double value = number(key);
    if (value < least || value > 0x1p53 || value != std::floor(value)) {
        reject(key, "a whole number, at least " + std::to_string(least));
    }
    return static_cast<size_t>(value);
}

size_t Params::power_of_two(const std::string& key, size_t least) const {
    const size_t value = count(key, least);
    if (value & (value - 1)) reject(key, "a power of two");
    return value;
}

bool Params::flag(const std::string& key) const {
    if (text(key) != "true" && text(key) != "false") reject(key, "true or false");
    return text(key) == "true";
}

std::vector<size_t> Params::selection(const std::string& key, const std::vector<std::string>& names,
                                      size_t apart) const {
    std::vector<size_t> chosen;
    std::string choices = "one of all";
    for (size_t i = 0; i < names.size(); ++i) {
        const bool in_all = text(key) == "all" && i + apart < names.size();
        if (in_all || text(key) == names[i]) chosen.push_back(i);
        choices += ", " + names[i];
    }
    if (chosen.empty()) reject(key, choices);
    return chosen;
}

std::vector<size_t> Params::sizes(size_t least, size_t factor) const {
    const size_t first = power_of_two("min_bytes", least), last = power_of_two("max_bytes", least);
    if (last < first) reject("max_bytes", "at least min_bytes, which is " + text("min_bytes"));
    std::vector<size_t> all;
    for (size_t bytes = first; bytes < last; bytes *= factor) all.push_back(bytes);
    all.push_back(last);
    return all;
}

}  // namespace dma
