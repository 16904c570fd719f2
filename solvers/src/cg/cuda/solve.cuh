// What every CG kernel shares. The host defines SIZE, SPARSE, JACOBI and EXPLICIT.
//
// A back end starts from x = p = q = 0, and has three operations that each return two sums:
//   true_residual()  r = b - A x                  r'r, and r'q if EXPLICIT or else r'z, where z = weights * r
//   search(beta)     p = z + beta p, q = A p      p'q, and r'p if EXPLICIT
//   advance(alpha)   x += alpha p, r -= alpha q   r'r and r'z
#pragma once
#include "collective.cuh"

struct alignas(16) Pair {
    double first, second;
};

struct Report {
    u64 status, iterations, matvecs, restarts, checkpoint;
};

struct Policy;

struct Arguments {
    const double* values;
    const unsigned *starts, *columns;
    const double* b;
    double *weights, *x, *r, *p, *q;
    Pair* sums;
    unsigned* barrier;
    Policy* policy;
    char* scratch;
    Report* report;
    double rtol, atol;
    u64 maxiter, refresh;
    // Alpha or beta, where the host keeps the scalars.
    double scalar;
    // The last one that the packets in `scratch` carry.
    u64 epoch;
};

enum Status : unsigned { CHECKING, ITERATING, CONVERGED, MAX_ITERATIONS, NON_POSITIVE_CURVATURE, NON_FINITE };

// policy.rs again, for where the host cannot be asked; tests hold the two to the same counts.
// Each method takes the sums of one operation, and says whether the recurrence goes on.
struct Policy {
    Status status;
    u64 iterations, matvecs, restarts, checkpoint;
    // `limit` is the square of the threshold.
    double limit, weighted, curvature, alpha, beta;

    static INLINE bool finite(double scalar) { return fabs(scalar) <= 1.7976931348623157e308; }
    static INLINE bool usable(double scalar) { return finite(scalar) && fabs(scalar) >= 2.2250738585072014e-308; }

    INLINE bool become(Status next) {
        status = next;
        return next == ITERATING;
    }

    INLINE bool after_true_residual(const Arguments& a, Pair sums) {
        const bool first = iterations == 0;
        matvecs++;
        if (!finite(sums.first)) return become(NON_FINITE);
        if (first) {
            const double threshold = fmax(a.atol, a.rtol * sqrt(sums.first));
            limit = threshold * threshold;
        }
        if (sums.first <= limit) return become(CONVERGED);
        if (iterations == a.maxiter) return become(MAX_ITERATIONS);
        weighted = EXPLICIT ? sums.first : sums.second;
        if (!usable(weighted)) return become(NON_FINITE);
        restarts += !first && !EXPLICIT;
        beta = EXPLICIT && !first ? -sums.second / curvature : 0;
        const u64 period = EXPLICIT ? 1 : a.refresh, left = a.maxiter - iterations;
        const u64 due = period ? period - iterations % period : left;
        checkpoint = iterations + (due < left ? due : left);
        return become(finite(beta) ? ITERATING : NON_FINITE);
    }

    INLINE bool after_search(Pair sums) {
        matvecs++;
        curvature = sums.first;
        if (curvature < 0) return become(NON_POSITIVE_CURVATURE);
        alpha = (EXPLICIT ? sums.second : weighted) / curvature;
        return become(usable(curvature) && usable(alpha) ? ITERATING : NON_FINITE);
    }

    INLINE bool after_advance(Pair sums) {
        iterations++;
        if (!finite(sums.first)) return become(NON_FINITE);
        if (sums.first <= limit || iterations == checkpoint) return become(CHECKING);
        beta = sums.second / weighted;
        weighted = sums.second;
        return become(usable(weighted) && usable(beta) ? ITERATING : NON_FINITE);
    }

    INLINE void report(const Arguments& a) const { *a.report = {status, iterations, matvecs, restarts, checkpoint}; }
};

// Every thread runs the policy on the same sums, so all take the same branches.
template <class Backend>
INLINE void run_policy(const Arguments& a, Backend& backend) {
    Policy policy = {};
    while (policy.status == CHECKING && policy.after_true_residual(a, backend.true_residual())) {
        while (policy.after_search(backend.search(policy.beta)) &&
               policy.after_advance(backend.advance(policy.alpha))) {
        }
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) policy.report(a);
}

// Which operations need their second sum added up. Where one does not, it equals the first or goes unread.
constexpr bool RESIDUAL_PAIR = JACOBI || EXPLICIT, SEARCH_PAIR = EXPLICIT, ADVANCE_PAIR = JACOBI;

template <bool BOTH>
INLINE Pair pair_sum(Pair terms) {
    const double first = warp_sum(terms.first);
    return {first, BOTH ? warp_sum(terms.second) : first};
}

// The total of COUNT pairs, in every thread of a warp that calls this.
template <bool BOTH, int COUNT>
INLINE Pair total(const Pair* pairs) {
    constexpr bool SHARE = COUNT > 16;
    Pair sums = {};
    UNROLL
    for (int base = 0; base < COUNT; base += SHARE ? 32 : 1) {
        const int i = base + (SHARE ? threadIdx.x % 32 : 0);
        if (i >= COUNT) continue;
        sums.first += pairs[i].first;
        if (BOTH) sums.second += pairs[i].second;
    }
    return SHARE ? pair_sum<BOTH>(sums) : Pair{sums.first, BOTH ? sums.second : sums.first};
}

extern "C" __global__ void __launch_bounds__(THREADS) invert_diagonal(Arguments a) {
    for (u64 row = blockIdx.x * THREADS + threadIdx.x; row < SIZE; row += BLOCKS * THREADS) {
        double diagonal = SPARSE ? 0 : a.values[row * SIZE + row];
        for (unsigned k = SPARSE ? a.starts[row] : 0; SPARSE && k < a.starts[row + 1]; k++) {
            if (a.columns[k] == row) diagonal = a.values[k];
        }
        a.weights[row] = 1 / diagonal;
    }
}
