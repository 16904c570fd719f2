// Restarted CG from cuBLAS and cuSPARSE calls, captured in graphs, with its scalars on the card.
// Usage: cg FOLDER REFRESH. Reads the arrays that run.py left there, writes x beside them, and prints the time of the
// fastest of its variants as JSON.
#include <cusparse.h>

#include <filesystem>
#include <fstream>

#include "peer.h"

struct Scalars {
    double one, zero, minus_one, bb, rr, previous, pq, alpha, minus_alpha, beta;
    int iterations, converged;
};

struct Progress {
    int iterations, converged;
};

__device__ void judge(Scalars* s, Progress* progress) {
    s->previous = s->rr;
    s->converged = s->rr <= fmax(1e-24, 1e-16 * s->bb);
    *progress = {s->iterations, s->converged};
}

__global__ void restart(Scalars* s, bool first, Progress* progress) {
    if (first) s->iterations = 0;
    judge(s, progress);
}

// Once the recurrence has converged, the rest of a graph changes nothing.
__global__ void choose_alpha(Scalars* s) {
    s->alpha = s->converged ? 0 : s->previous / s->pq;
    s->minus_alpha = -s->alpha;
}

__global__ void choose_beta(Scalars* s, Progress* progress) {
    s->beta = s->converged ? 0 : s->rr / s->previous;
    if (!s->converged) s->iterations++, judge(s, progress);
}

template <class T>
std::vector<T> read(const std::filesystem::path& path) {
    std::vector<T> values(exists(path) ? file_size(path) / sizeof(T) : 0);
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
}

int main(int, char** words) {
    const std::filesystem::path folder = words[1];
    const int refresh = atoi(words[2]), limit = 20000;
    const Gpu gpu;
    const auto starts = read<int>(folder / "starts");
    auto answer = read<double>(folder / "b");
    const int n = answer.size();
    double *a = gpu.upload(read<double>(folder / "values")), *b = gpu.upload(answer);
    double *x = gpu.upload(answer), *r = gpu.upload(answer), *p = gpu.upload(answer), *q = gpu.upload(answer);
    Scalars* s = gpu.upload(std::vector<Scalars>{{1, 0, -1}});
    Progress* progress = gpu.pinned<Progress>(1);
    CHECK(cublasSetPointerMode(gpu.blas, CUBLAS_POINTER_MODE_DEVICE));

    const double one = 1, zero = 0;
    cusparseHandle_t sparse = nullptr;
    cusparseSpMatDescr_t matrix = nullptr;
    cusparseDnVecDescr_t as_x = nullptr, as_p = nullptr, as_q = nullptr;
    void* scratch = nullptr;
    const auto spmv = [&](auto function, cusparseDnVecDescr_t vector, auto last) {
        CHECK(function(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, matrix, vector, &zero, as_q, CUDA_R_64F,
                       CUSPARSE_SPMV_CSR_ALG1, last));
    };
    if (!starts.empty()) {
        CHECK(cusparseCreate(&sparse));
        CHECK(cusparseSetStream(sparse, gpu.stream));
        CHECK(cusparseCreateCsr(&matrix, n, n, starts.back(), gpu.upload(starts),
                                gpu.upload(read<int>(folder / "columns")), a, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                                CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
        CHECK(cusparseCreateDnVec(&as_x, n, x, CUDA_R_64F));
        CHECK(cusparseCreateDnVec(&as_p, n, p, CUDA_R_64F));
        CHECK(cusparseCreateDnVec(&as_q, n, q, CUDA_R_64F));
        size_t bytes;
        spmv(cusparseSpMV_bufferSize, as_p, &bytes);
        scratch = gpu.upload(std::vector<char>(bytes + 16));
        spmv(cusparseSpMV_preprocess, as_p, scratch);
    }

    double best = 1e300;
    // The matrix is symmetric, so either orientation is right.
    for (int variant = 0; variant < (sparse ? 2 : 4); variant++) {
        const auto multiply = [&](double* vector) {
            if (sparse) return spmv(cusparseSpMV, vector == x ? as_x : as_p, scratch);
            CHECK(
                cublasDgemv(gpu.blas, cublasOperation_t(variant / 2), n, n, &s->one, a, n, vector, 1, &s->zero, q, 1));
        };
        const auto true_residual = [&](bool first) {
            if (first) {
                CHECK(cudaMemsetAsync(x, 0, n * sizeof(double), gpu.stream));
                CHECK(cublasDdot(gpu.blas, n, b, 1, b, 1, &s->bb));
            }
            multiply(x);
            CHECK(cublasDcopy(gpu.blas, n, b, 1, r, 1));
            CHECK(cublasDaxpy(gpu.blas, n, &s->minus_one, q, 1, r, 1));
            CHECK(cublasDdot(gpu.blas, n, r, 1, r, 1, &s->rr));
            CHECK(cublasDcopy(gpu.blas, n, r, 1, p, 1));
            restart<<<1, 1, 0, gpu.stream>>>(s, first, progress);
        };
        const auto iterate = [&] {
            multiply(p);
            CHECK(cublasDdot(gpu.blas, n, p, 1, q, 1, &s->pq));
            choose_alpha<<<1, 1, 0, gpu.stream>>>(s);
            CHECK(cublasDaxpy(gpu.blas, n, &s->alpha, p, 1, x, 1));
            CHECK(cublasDaxpy(gpu.blas, n, &s->minus_alpha, q, 1, r, 1));
            CHECK(cublasDdot(gpu.blas, n, r, 1, r, 1, &s->rr));
            choose_beta<<<1, 1, 0, gpu.stream>>>(s, progress);
            if (variant % 2) {
                CHECK(cublasDgeam(gpu.blas, CUBLAS_OP_N, CUBLAS_OP_N, n, 1, &s->one, r, n, &s->beta, p, n, p, n));
            } else {
                CHECK(cublasDscal(gpu.blas, n, &s->beta, p, 1));
                CHECK(cublasDaxpy(gpu.blas, n, &s->one, r, 1, p, 1));
            }
        };
        true_residual(true), iterate(), gpu.finish();
        const auto start = gpu.capture([&] { true_residual(true); }),
                   check = gpu.capture([&] { true_residual(false); });
        for (const int chunk : {5, 10, 25}) {
            const auto iterations = gpu.capture([&] {
                for (int i = 0; i < chunk; i++) iterate();
            });
            best = std::min(best, median_ns([&] {
                                gpu.launch(start);
                                do {
                                    gpu.launch(iterations), gpu.finish();
                                    if (progress->converged || (refresh && progress->iterations % refresh == 0))
                                        gpu.launch(check), gpu.finish();
                                } while (!progress->converged && progress->iterations < limit);
                            }));
        }
    }
    CHECK(cudaMemcpy(answer.data(), x, n * sizeof(double), cudaMemcpyDeviceToHost));
    std::ofstream(folder / "x", std::ios::binary).write(reinterpret_cast<char*>(answer.data()), n * sizeof(double));
    printf("{\"ns\": %.0f, \"iterations\": %d}\n", best, progress->iterations);
}
