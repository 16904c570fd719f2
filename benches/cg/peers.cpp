// The compiled peers: Eigen's solver, and a tight loop on OpenBLAS's or MKL's product. peers.py builds and loads this.
#include <mkl_spblas.h>

#include <Eigen/Dense>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/Sparse>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <memory>
#include <vector>

// Without this, MKL withholds its AVX-512 kernels from AMD processors.
extern "C" int mkl_serv_intel_cpu_true() { return 1; }

using Symv = void (*)(const char*, const int*, const double*, const double*, const int*, const double*, const int*,
                      const double*, double*, const int*);

struct Problem {
    int n;
    int *starts, *columns;  // Null for a dense matrix.
    double *values, *diagonal, *b, *x;
    int jacobi, refresh, maxiter;
    double rtol;
    Symv symv;
};

namespace {

using Solve = std::function<void()>;
using Vector = Eigen::VectorXd;

template <bool jacobi, class Product>
void iterate(const Problem& a, Product& product, const double* __restrict w, double* __restrict r, double* p,
             double* q) {
    const int n = a.n;
    double *x = a.x, limit = 0;
    std::fill_n(x, n, 0.0);
    std::fill_n(p, n, 0.0);
    for (int k = 0;;) {
        double rr = 0, rz = 0, beta = 0;
        product(x, q);
        for (int i = 0; i < n; ++i) {
            r[i] = a.b[i] - q[i];
            rr += r[i] * r[i];
            if (jacobi) rz += r[i] * w[i] * r[i];
        }
        if (k == 0) limit = a.rtol * a.rtol * rr;
        if (rr <= limit || k == a.maxiter) return;
        double rho = jacobi ? rz : rr;
        do {
            for (int i = 0; i < n; ++i) p[i] = (jacobi ? w[i] * r[i] : r[i]) + beta * p[i];
            product(p, q);
            double curvature = 0;
            for (int i = 0; i < n; ++i) curvature += p[i] * q[i];
            const double alpha = rho / curvature;
            rr = rz = 0;
#pragma GCC ivdep
            for (int i = 0; i < n; ++i) {
                x[i] += alpha * p[i];
                r[i] -= alpha * q[i];
                rr += r[i] * r[i];
                if (jacobi) rz += r[i] * w[i] * r[i];
            }
            beta = (jacobi ? rz : rr) / rho;
            rho = jacobi ? rz : rr;
        } while (++k < a.maxiter && rr > limit && (a.refresh == 0 || k % a.refresh));
    }
}

template <class Product>
Solve loop(const Problem& a, Product product) {
    Vector w = a.jacobi ? Vector(Vector::Map(a.diagonal, a.n).cwiseInverse()) : Vector();
    return [&a, product, w = std::move(w), r = Vector(a.n), p = Vector(a.n), q = Vector(a.n)]() mutable {
        (a.jacobi ? iterate<true, Product> : iterate<false, Product>)(a, product, w.data(), r.data(), p.data(),
                                                                      q.data());
    };
}

Solve openblas(const Problem& a) {
    return loop(a, [&a](const double* x, double* y) {
        const int step = 1;
        const double one = 1, zero = 0;
        a.symv("U", &a.n, &one, a.values, &a.n, x, &step, &zero, y, &step);
    });
}

template <bool optimised>
Solve mkl(const Problem& a) {
    const matrix_descr general{SPARSE_MATRIX_TYPE_GENERAL, SPARSE_FILL_MODE_UPPER, SPARSE_DIAG_NON_UNIT};
    sparse_matrix_t handle;
    mkl_sparse_d_create_csr(&handle, SPARSE_INDEX_BASE_ZERO, a.n, a.n, a.starts, a.starts + 1, a.columns, a.values);
    if (optimised) {
        mkl_sparse_set_mv_hint(handle, SPARSE_OPERATION_NON_TRANSPOSE, general, 1000000);
        mkl_sparse_optimize(handle);
    }
    return loop(a,
                [general, matrix = std::shared_ptr<sparse_matrix>(handle, mkl_sparse_destroy)](double* x, double* y) {
                    mkl_sparse_d_mv(SPARSE_OPERATION_NON_TRANSPOSE, 1, matrix.get(), general, x, 0, y);
                });
}

template <class Matrix, int part, class Preconditioner, class View>
Solve eigen_with(const Problem& a, View view) {
    auto solver = std::make_shared<Eigen::ConjugateGradient<Matrix, part, Preconditioner>>();
    solver->setTolerance(a.rtol).setMaxIterations(a.maxiter).compute(view);
    return [&a, solver] { Vector::Map(a.x, a.n) = solver->solve(Vector::Map(a.b, a.n)); };
}

template <int part, class Preconditioner>
Solve eigen_on(const Problem& a) {
    using Sparse = Eigen::SparseMatrix<double, Eigen::RowMajor>;
    if (!a.starts)
        return eigen_with<Eigen::MatrixXd, part, Preconditioner>(a, Eigen::MatrixXd::Map(a.values, a.n, a.n));
    const Eigen::Map<Sparse> view(a.n, a.n, a.starts[a.n], a.starts, a.columns, a.values);
    return eigen_with<Sparse, part, Preconditioner>(a, view);
}

// Eigen's own Jacobi walks every entry to find the diagonal.
struct Jacobi : Eigen::DiagonalPreconditioner<double> {
    template <class Matrix>
    Jacobi& compute(const Matrix& matrix) {
        m_invdiag.resize(matrix.rows());
        for (int i = 0; i < matrix.rows(); ++i) m_invdiag[i] = 1 / matrix.coeff(i, i);
        m_isInitialized = true;
        return *this;
    }
};

template <int part>
Solve eigen(const Problem& a) {
    return a.jacobi ? eigen_on<part, Jacobi>(a) : eigen_on<part, Eigen::IdentityPreconditioner>(a);
}

// The floor for a dense solve: it reads as many values as the triangle holds, `maxiter` times, in turn from each end.
Solve triangle(const Problem& a) {
    constexpr long block = 512;
    const long blocks = std::max(1L, long{a.n} * (a.n + 1) / 2 / block);
    return [&a, blocks] {
        Eigen::Array<double, 64, 1> sums = decltype(sums)::Zero();
        for (int pass = 0; pass < a.maxiter; ++pass)
            for (long i = 0; i < blocks; ++i) {
                const double* values = a.values + (pass % 2 ? blocks - 1 - i : i) * block;
                for (int j = 0; j < block; j += 64) sums += decltype(sums)::Map(values + j);
            }
        a.x[0] = sums.sum();
    };
}

// The floor for a small one: only the n² multiply-adds of `maxiter` products, on registers.
Solve multiply_adds(const Problem& a) {
    using namespace Eigen::internal;
    using Packet = packet_traits<double>::type;
    constexpr int chains = 12, width = chains * packet_traits<double>::size;
    return [&a] {
        Packet sums[chains], factor = pset1<Packet>(a.values[1]);
        for (int i = 0; i < chains; ++i) sums[i] = pset1<Packet>(a.b[i]);
        for (long left = long{a.n} * a.n * a.maxiter; left > 0; left -= width)
            for (Packet& sum : sums) sum = pmadd(sum, factor, factor);
        for (const Packet& sum : sums) a.x[0] += predux(sum);
    };
}

// In the order of COMPILED in peers.py.
Solve (*const recipes[])(const Problem&) = {
    openblas, mkl<true>, mkl<false>, eigen<Eigen::Lower | Eigen::Upper>, eigen<Eigen::Lower>, triangle, multiply_adds};

}  // namespace

// Prepares a peer once or, for the api scope, on every call. It lives as long as the process.
extern "C" Solve* peer_new(int recipe, const Problem* problem, int api) {
    return new Solve(api ? Solve([=] { recipes[recipe] (*problem)(); }) : recipes[recipe](*problem));
}

extern "C" long peer_time(Solve* solve, long calls) {
    const auto start = std::chrono::steady_clock::now();
    while (calls--) (*solve)();
    return std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}
