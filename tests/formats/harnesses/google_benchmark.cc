#include <benchmark/benchmark.h>

static void Sum(benchmark::State& state) {
    for (auto _ : state) {
        for (long i = 0; i < WORK * state.range(0); i++) benchmark::DoNotOptimize(i);
    }
    // Its coefficient of variation is written as a bare NaN.
    state.counters["misses"] = 0;
    state.SetComplexityN(state.range(0));
}
BENCHMARK(Sum)->Arg(1)->Arg(4)->Unit(benchmark::kMicrosecond)->Complexity();

BENCHMARK_MAIN();
