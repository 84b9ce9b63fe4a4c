#include "core/patterns.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "core/payload.h"

namespace dma {
namespace {

std::vector<uint32_t> permutation(size_t size, std::mt19937_64& random) {
    std::vector<uint32_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    return order;
}

}  // namespace

Moves surviving(const Moves& moves) {
    Moves last;
    std::unordered_set<uint32_t> written;
    for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
        if (written.insert(move->to).second) last.push_back(*move);
    }
    return last;
}

Moves pattern_loop(Pattern pattern, std::mt19937_64& random) {
    Moves moves;
    if (pattern == Pattern::single || pattern == Pattern::sequential) {
        for (uint32_t i = 0; i < kRegions; ++i) {
            moves.push_back({pattern == Pattern::single ? 0 : i, 0});
        }
        return moves;
    }
    const auto host = permutation(kRegions, random), device = permutation(kRegions, random);
    for (size_t i = 0; i < kRandomRegions; ++i) {
        moves.push_back({host[i], pattern == Pattern::random_both ? device[i] : 0});
    }
    return moves;
}

std::vector<Moves> scattered_fetches(size_t count, size_t blocks, size_t source_blocks,
                                     std::mt19937_64& random) {
    const auto from = permutation(source_blocks, random), to = permutation(count * blocks, random);
    std::vector<Moves> fetches(count);
    for (size_t i = 0; i < to.size(); ++i) fetches[i / blocks].push_back({from.at(i), to[i]});
    return fetches;
}

std::vector<size_t> hybrid_parts(size_t blocks, size_t bytes) {
    // The driver needs about half as long to prepare a block of 64 KiB as the link to move it.
    // With smaller blocks it would fall behind.
    if (bytes < 64 * KiB || blocks < 16) return {blocks};
    // Tuned for 256 blocks. Each batch is twice the last, so it is prepared while that one moves.
    // The kernel's part is large enough to last beside them, and fills the gaps between them.
    const size_t head = std::clamp<size_t>(8 * MiB / bytes, 1, blocks / 2);
    const size_t rest = blocks - head, first = rest / 7;
    return {head, first, 2 * first, rest - 3 * first};
}

std::vector<size_t> ring_offsets(size_t pages, size_t stride, bool shuffled,
                                 std::mt19937_64& random) {
    constexpr size_t line = 128;
    std::vector<size_t> offsets;
    for (size_t page = 0; page < pages; ++page) {
        offsets.push_back(page * stride + random() % (kPage / line) * line);
    }
    if (shuffled) std::shuffle(offsets.begin(), offsets.end(), random);
    return offsets;
}

std::vector<size_t> ring_sizes(size_t most) {
    std::vector<size_t> sizes;
    for (size_t power = 1; power < most; power *= 2) {
        sizes.push_back(power);
        if (power > 1 && power * 3 / 2 < most) sizes.push_back(power * 3 / 2);
    }
    sizes.push_back(most);
    return sizes;
}

}  // namespace dma
