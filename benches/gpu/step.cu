// The step as one cuBLAS GEMV over a mirrored ring.
// Usage: step NP NH BITS. Prints as JSON the nanoseconds a step of its fastest variant in each integration mode.
#include <cmath>
#include <cstring>
#include <random>

#include "peer.h"

constexpr int STEPS = 2048;

template <class T>
__global__ void append(T* ring, const T* input, int width) {
    ring[threadIdx.x] = ring[width + threadIdx.x] = input[threadIdx.x];
}

template <class T, class Gemv>
void measure(const int np, const int nh, Gemv gemv) {
    const Gpu gpu;
    const int width = np * nh;
    std::minstd_rand random;
    std::vector<T> h(size_t(np) * width), inputs(STEPS * np);
    for (auto* values : {&h, &inputs}) {
        for (T& value : *values) value = std::uniform_real_distribution<T>(-1, 1)(random);
    }
    T *matrix = gpu.upload(h), *ring = gpu.upload(std::vector<T>(2 * width));
    T *resident_inputs = gpu.upload(inputs), *resident_outputs = gpu.upload(inputs);
    T *u = gpu.pinned<T>(np), *y = gpu.pinned<T>(np);
    double gpu_resident = 1e300, cpu_resident = 1e300;

    for (const bool row_major : {false, true}) {
        const auto step = [&](int n, const T* input, T* output) {
            const T one = 1, zero = 0;
            T* newest = ring + (nh - 1 - n % nh) * np;
            const int rows = row_major ? width : np, columns = row_major ? np : width;
            append<<<1, np, 0, gpu.stream>>>(newest, input, width);
            CHECK(gemv(gpu.blas, cublasOperation_t(row_major), rows, columns, &one, matrix, rows, newest, 1, &zero,
                       output, 1));
        };
        const auto on_card = [&](int n) { step(n, resident_inputs + n * np, resident_outputs + n * np); };
        const auto on_host = [&](int n) { step(n, u, y); };
        on_card(0), gpu.finish();
        // A graph for each step, since the caller must be free to act between two of them.
        std::vector<cudaGraphExec_t> card_graphs, host_graphs;
        for (int n = 0; n < STEPS; n++) {
            card_graphs.push_back(gpu.capture([&] { on_card(n); }));
            host_graphs.push_back(gpu.capture([&] { on_host(n); }));
        }
        for (const bool graphs : {false, true}) {
            gpu_resident = std::min(gpu_resident, median_ns([&] {
                                        for (int n = 0; n < STEPS; n++)
                                            graphs ? gpu.launch(card_graphs[n]) : on_card(n);
                                        gpu.finish();
                                    }));
            for (const bool spin : {false, true}) {
                cpu_resident = std::min(cpu_resident, median_ns([&] {
                                            for (int n = 0; n < STEPS; n++) {
                                                memcpy(u, &inputs[n * np], np * sizeof(T));
                                                std::fill(y, y + np, NAN);
                                                graphs ? gpu.launch(host_graphs[n]) : on_host(n);
                                                if (!spin) gpu.finish();
                                                for (long row = 0, polls = 0; row < np; polls++) {
                                                    row += !std::isnan(static_cast<volatile T*>(y)[row]);
                                                    CHECK(polls > 10'000'000'000);
                                                }
                                            }
                                            gpu.finish();
                                        }));
            }
        }
        double last = 0;
        for (int column = 0; column < width; column++) {
            const T input = inputs[(STEPS - 1 - column / np) * np + column % np];
            last += double(h[row_major ? column : size_t(column) * np]) * input;
        }
        CHECK(!(std::abs(y[0] - last) < 1e-4 * std::sqrt(width)));
    }
    printf("{\"gpu-resident\": %.0f, \"cpu-resident\": %.0f}\n", gpu_resident / STEPS, cpu_resident / STEPS);
}

int main(int, char** words) {
    const int np = atoi(words[1]), nh = atoi(words[2]);
    CHECK(np > 1024 || STEPS % nh);
    atoi(words[3]) == 32 ? measure<float>(np, nh, cublasSgemv) : measure<double>(np, nh, cublasDgemv);
}
