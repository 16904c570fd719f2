// The arithmetic of one block on its contiguous rows of any matrix, which stays in the card's memory.
//
// LANES threads share a row. With LIBRARY, the product has been computed already. With a WIDTH, the rows are first
// padded to that many entries and stored entry by entry, so that neighbouring threads read neighbouring values.
#pragma once
#include "solve.cuh"

constexpr int BLOCK_ROWS = (SIZE + BLOCKS - 1) / BLOCKS;

struct Rows {
    const Arguments& a;
    const int thread = threadIdx.x, first = blockIdx.x * BLOCK_ROWS;
    const int count = SIZE - first < BLOCK_ROWS ? SIZE - first : BLOCK_ROWS;
    // This block's part of each.
    double *x = a.x + first, *r = a.r + first, *p = a.p + first, *q = a.q + first;

    INLINE explicit Rows(const Arguments& arguments) : a(arguments) {}

    INLINE double z(int i) const { return JACOBI ? __ldg(a.weights + first + i) * r[i] : r[i]; }
    INLINE double* padded_values() const { return reinterpret_cast<double*>(a.scratch); }
    INLINE unsigned* padded_columns() const { return reinterpret_cast<unsigned*>(padded_values() + u64(WIDTH) * SIZE); }

    INLINE void start() {
        for (int i = thread; i < count; i += THREADS) {
            x[i] = p[i] = q[i] = 0;
            UNROLL
            for (int k = 0; k < WIDTH; k++) {
                const unsigned row = first + i, at = a.starts[row] + k;
                const bool stored = at < a.starts[row + 1];
                padded_values()[u64(k) * SIZE + row] = stored ? a.values[at] : 0;
                padded_columns()[u64(k) * SIZE + row] = stored ? a.columns[at] : row;
            }
        }
    }

    // This lane's share of one row's product.
    INLINE double terms_of(int row, const double* vector) const {
        double sum = 0;
        if constexpr (WIDTH > 0) {
            UNROLL
            for (int k = 0; k < WIDTH; k++) {
                const u64 at = u64(k) * SIZE + row;
                sum += __ldcs(padded_values() + at) * vector[__ldcs(padded_columns() + at)];
            }
        } else if constexpr (SPARSE) {
            const unsigned end = __ldg(a.starts + row + 1);
            for (unsigned k = __ldg(a.starts + row) + thread % LANES; k < end; k += LANES) {
                sum += __ldg(a.values + k) * vector[__ldg(a.columns + k)];
            }
        } else {
            const double* values = a.values + u64(row) * SIZE;
            UNROLL_4
            for (int k = thread % LANES; k < SIZE; k += LANES) sum += __ldg(values + k) * vector[k];
        }
        return sum;
    }

    // Calls visit(i, product) in one thread for each row.
    template <class Visit>
    INLINE void multiply(const double* vector, const double* computed, Visit visit) const {
        for (int base = 0; base < count; base += THREADS / LANES) {
            const int i = base + thread / LANES;
            const double product = warp_sum<LANES>(i >= count ? 0
                                                   : LIBRARY  ? computed[i]
                                                              : terms_of(first + i, vector));
            if (i < count && thread % LANES == 0) visit(i, product);
        }
    }

    INLINE Pair true_residual() {
        Pair terms = {};
        multiply(a.x, r, [&](int i, double product) {
            r[i] = __ldg(a.b + first + i) - product;
            terms.first += r[i] * r[i];
            terms.second += r[i] * (EXPLICIT ? q[i] : z(i));
        });
        return terms;
    }

    INLINE void turn_direction(double beta) {
        for (int i = thread; i < count; i += THREADS) p[i] = z(i) + beta * p[i];
    }

    INLINE Pair search() {
        Pair terms = {};
        multiply(a.p, q, [&](int i, double product) {
            const double direction = p[i];
            if (EXPLICIT) terms.second += direction * r[i];
            terms.first += direction * product;
            q[i] = product;
        });
        return terms;
    }

    INLINE Pair advance(double alpha) {
        Pair terms = {};
        for (int i = thread; i < count; i += THREADS) {
            x[i] += alpha * p[i];
            r[i] -= alpha * q[i];
            terms.first += r[i] * r[i];
            terms.second += r[i] * z(i);
        }
        return terms;
    }
};

// Adds up all threads' terms, and leaves the result in `sums` at this block's index.
template <bool BOTH>
INLINE void store_block_sum(Pair terms, Pair (&warps)[WARPS], Pair* sums) {
    terms = pair_sum<BOTH>(terms);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = terms;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    terms = total<BOTH, WARPS>(warps);
    if (threadIdx.x == 0) sums[blockIdx.x] = terms;
}
