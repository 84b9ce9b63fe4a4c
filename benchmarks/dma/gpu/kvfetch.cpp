// Scattered KV-cache blocks, fetched alone and beside a compute kernel.
#include <algorithm>
#include <deque>
#include <tuple>

#include "core/cpu_clock.h"
#include "core/failure.h"
#include "core/statistics.h"
#include "gpu/compute.h"
#include "gpu/copier.h"
#include "gpu/fetcher.h"
#include "gpu/session.h"

namespace dma {
namespace {

const std::vector<std::string> kMethods{"loop",   "batch",    "graph", "prelaunch",
                                        "gather", "resident", "hybrid"};
const std::vector<std::string> kMemories{"pinned", "registered", "huge"};
constexpr std::unique_ptr<Fetcher> (*kFactories[])(const Workload&){
    loop_fetcher,   batch_fetcher,    graph_fetcher, prelaunch_fetcher,
    gather_fetcher, resident_fetcher, hybrid_fetcher};

// Sources come round again only after more than the GPU's L2 holds.
constexpr size_t kRotation = 128 * MiB, kMostFetches = 128;
constexpr size_t kLeastPool = 1 * GiB, kMostFetch = 2 * GiB;
constexpr double kVisitUs = 1e3, kComputeUs = 20e3;
constexpr size_t kVisitsBeside = 5;

// One method at one block size.
class Cell {
public:
    Cell(size_t method, const Workload& work, Checker& checker)
        : where{{"method", kMethods[method]}, {"bytes", work.bytes}},
          name(name_of(method, work)),
          total_bytes(work.fetches[0].size() * work.bytes),
          work_(work),
          checker_(checker),
          fetcher_(kFactories[method](work)) {
        // Once through all fetches, since a graph's first launch is slower than the rest.
        const size_t all = work.fetches.size();
        const double time = median(run(all, [] {}, [&](size_t made) { return made < all; }));
        per_visit_ = std::clamp<size_t>(kVisitUs / time, 1, std::min<size_t>(all, 16));
    }

    static std::string name_of(size_t method, const Workload& work) {
        return kMethods[method] + " for blocks of " + std::to_string(work.bytes) + " bytes";
    }

    // The time of a fetch on an idle GPU.
    double alone() {
        return median(run(per_visit_, [] {}, [&](size_t made) { return made < per_visit_; }));
    }

    // The slowdowns of the fetch and of the compute kernel, from fetching back to back for as
    // long as that runs. Each is against its own time alone, a moment earlier.
    std::pair<double, double> beside(Compute& compute) {
        const double fetch_us = alone(), work_us = std::max(kComputeUs, 8 * fetch_us);
        compute.start(work_us);
        const double compute_us = compute.finish();
        const auto times = run(
            work_.fetches.size(), [&] { compute.start(work_us); },
            [&](size_t) { return compute.running(); });
        // The first fetch may be ahead of the kernel's start, and the last outlasts its end.
        if (times.size() < 3) throw Unsupported("this GPU did not run the two at the same time");
        return {median({times.begin() + 1, times.end() - 1}) / fetch_us,
                compute.finish() / compute_us};
    }

    const Fields where;
    const std::string name;
    const size_t total_bytes;

private:
    // Times one fetch after another while `more(made)`, then verifies every block that they wrote.
    // They use at most `most` different ones of the workload's fetches.
    std::vector<double> run(size_t most, const std::function<void()>& start,
                            const std::function<bool(size_t)>& more) {
        const size_t first = next_, slots = work_.fetches.size();
        checker_.poison(work_.destination, moves_from(first, most), work_.bytes);
        std::vector<double> times;
        fetcher_->begin();
        start();
        for (; more(times.size()); next_ = (next_ + 1) % slots)
            times.push_back(fetcher_->fetch(next_));
        fetcher_->end();
        checker_.verify(work_.destination, moves_from(first, std::min(times.size(), slots)),
                        work_.bytes);
        return times;
    }

    Moves moves_from(size_t first, size_t fetches) const {
        Moves all;
        for (size_t i = first; i < first + fetches; ++i) {
            const Moves& moves = work_.fetches[i % work_.fetches.size()];
            all.insert(all.end(), moves.begin(), moves.end());
        }
        return all;
    }

    const Workload& work_;
    Checker& checker_;
    std::unique_ptr<Fetcher> fetcher_;
    size_t next_ = 0, per_visit_ = 1;
};

void report_beside(Cell& cell, Compute& compute, Report& report) {
    unless_unsupported(cell.name + " beside compute", report, [&] {
        std::vector<double> of_fetch(kVisitsBeside), of_compute(kVisitsBeside);
        for (size_t i = 0; i < kVisitsBeside; ++i) {
            std::tie(of_fetch[i], of_compute[i]) = cell.beside(compute);
        }
        report.sample("fetch_slowdown", median(of_fetch), cell.where);
        report.sample("compute_slowdown", median(of_compute), cell.where);
    });
}

}  // namespace

void run_kvfetch(const Params& params, Report& report) {
    const size_t blocks = params.count("blocks", 1);
    const std::vector<size_t> sizes = params.sizes(256, 4);
    if (blocks * sizes.back() > kMostFetch) {
        throw Failure(Exit::input, "One fetch may be at most 2 GiB. Lower blocks or max_bytes.");
    }
    const size_t pool = std::max(kLeastPool, 2 * blocks * sizes.back());
    const std::string& kind = kMemories[params.selection("memory", kMemories).front()];
    const HostMemory source = host_memory(kind, pool);
    report.facts({{kind + "_pages", source.backing()}});
    const DeviceMemory destination = device_memory(pool);
    Copier copier(source.host(), destination.get(), pool, true);
    Checker checker;
    const Stream stream = make_stream(true), side_stream = make_stream(true);

    std::mt19937_64 random;
    std::deque<Workload> workloads;
    std::vector<Cell> cells;
    for (const size_t bytes : sizes) {
        const size_t fetches = std::clamp<size_t>(kRotation / (blocks * bytes), 2, kMostFetches);
        const Workload& work = workloads.emplace_back(
            Workload{source, destination.get(), bytes,
                     scattered_fetches(fetches, blocks, pool / bytes, random), stream.get(),
                     side_stream.get()});
        for (const size_t method : params.selection("method", kMethods)) {
            unless_unsupported(Cell::name_of(method, work), report,
                               [&] { cells.emplace_back(method, work, checker); });
        }
    }
    if (cells.empty()) return;

    // The ceiling is one more cell, so that it meets the same machine as the fetches do.
    report.progress("Fetching alone");
    begin_phase("fetch");
    std::vector<double> steps;
    const auto visits =
        sample_in_rounds(cells.size() + 1, stop_rule(params, kUndisturbed), [&](size_t i) {
            steps.push_back(cpu_step_ns());
            return i < cells.size() ? cells[i].alone() : copier.time_large(true);
        });
    const double ceiling = Copier::kLargeCopy / estimate(visits.back()) / 1e3;
    report.raw({{"bytes", Copier::kLargeCopy}}, visits.back());
    report.sample("ceiling", ceiling, {});
    report_cpu_clock(steps, {}, report);
    for (size_t i = 0; i < cells.size(); ++i) {
        const double time = estimate(visits[i]), bandwidth = cells[i].total_bytes / time / 1e3;
        report.raw(cells[i].where, visits[i]);
        report.sample("fetch_time", time, cells[i].where);
        report.sample("bandwidth", bandwidth, cells[i].where);
        report.sample("share_of_ceiling", bandwidth / ceiling * 100, cells[i].where);
    }

    begin_phase("check");
    if (!params.flag("beside_compute")) return;
    report.progress("Fetching beside compute");
    Compute compute;
    begin_phase("fetch_beside_compute");
    for (Cell& cell : cells) report_beside(cell, compute, report);
    begin_phase("check");
}

}  // namespace dma
