// What the two library peers share.
#pragma once
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                            \
    if (const int status = int(call)) {                                        \
        fprintf(stderr, "%s:%d: %s: %d\n", __FILE__, __LINE__, #call, status); \
        exit(1);                                                               \
    }

struct Gpu {
    cudaStream_t stream;
    cublasHandle_t blas;

    Gpu() {
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cublasCreate(&blas));
        CHECK(cublasSetStream(blas, stream));
        // With its own workspace, cuBLAS allocates nothing inside a graph.
        CHECK(cublasSetWorkspace(blas, upload(std::vector<char>(32 << 20)), 32 << 20));
    }

    template <class T>
    T* upload(const std::vector<T>& values) const {
        T* copy;
        CHECK(cudaMalloc(&copy, values.size() * sizeof(T)));
        CHECK(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
        CHECK(cudaDeviceSynchronize());
        return copy;
    }

    template <class T>
    T* pinned(size_t count) const {
        T* memory;
        CHECK(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped));
        return memory;
    }

    template <class Work>
    cudaGraphExec_t capture(Work work) const {
        cudaGraph_t graph;
        cudaGraphExec_t ready;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
        work();
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&ready, graph, 0));
        return ready;
    }

    void launch(cudaGraphExec_t graph) const { CHECK(cudaGraphLaunch(graph, stream)); }
    void finish() const { CHECK(cudaStreamSynchronize(stream)); }
};

// The median of seven calls, after two that are not timed.
template <class Call>
double median_ns(Call call) {
    std::vector<double> times;
    for (int i = -2; i < 7; i++) {
        const auto start = std::chrono::steady_clock::now();
        call();
        if (i >= 0) times.push_back(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    return times[3];
}
