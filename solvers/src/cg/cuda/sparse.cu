// A whole sparse solve in one launch of a warp, a block or a cluster, with the matrix in registers.
//
// Each thread holds ROWS rows of at most WIDTH entries. Threads share z and not p: each updates its own copy of the
// entries of p that its rows touch, which saves a barrier and leaves two an iteration.
#include "solve.cuh"

constexpr int BLOCK_ROWS = THREADS * ROWS;
constexpr bool CLUSTER = BLOCKS > 1;

enum Vector { Z, X };

struct Shared {
    // Used by turns, so that one barrier is enough between a write and the next.
    Pair sums[2][BLOCKS * WARPS];
    double vectors[2][BLOCK_ROWS];
};

struct Sparse {
    const Arguments& a;
    Shared& shared = shared_memory<Shared>();
    const int thread = threadIdx.x, lane = thread % 32;
    unsigned turn = 0;
    // Short rows, and rows past SIZE, are filled with zeros on their own column.
    double matrix[ROWS][WIDTH], b[ROWS], weights[ROWS];
    unsigned places[ROWS][WIDTH];
    double x[ROWS] = {}, r[ROWS] = {}, z[ROWS] = {}, p[ROWS] = {}, q[ROWS] = {}, touched_p[ROWS][WIDTH] = {};

    INLINE int row(int i) const { return blockIdx.x * BLOCK_ROWS + i * THREADS + thread; }

    INLINE explicit Sparse(const Arguments& arguments) : a(arguments) {
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            const bool inside = row(i) < SIZE;
            const unsigned start = inside ? a.starts[row(i)] : 0, end = inside ? a.starts[row(i) + 1] : 0;
            b[i] = inside ? a.b[row(i)] : 0;
            weights[i] = JACOBI && inside ? a.weights[row(i)] : 0;
            UNROLL
            for (int k = 0; k < WIDTH; k++) {
                const unsigned column = start + k < end ? a.columns[start + k] : row(i);
                matrix[i][k] = start + k < end ? a.values[start + k] : 0;
                places[i][k] = column;
                if constexpr (CLUSTER) {
                    places[i][k] = cluster_address(&shared.vectors[Z][column % BLOCK_ROWS], column / BLOCK_ROWS);
                }
            }
        }
    }

    INLINE double load(Vector vector, unsigned place) const {
        if constexpr (CLUSTER)
            return cluster_load(place + vector * sizeof shared.vectors[Z]);
        else
            return shared.vectors[vector][place];
    }

    INLINE void sync() const {
        if constexpr (CLUSTER)
            cluster_sync();
        else if constexpr (WARPS > 1)
            __syncthreads();
        else
            __syncwarp();
    }

    // Also the barrier after which z can be read.
    template <bool BOTH>
    INLINE Pair sum(Pair terms) {
        const Pair sums = pair_sum<BOTH>(terms);
        if (BLOCKS * WARPS == 1) return sync(), sums;
        turn ^= 1;
        Pair& mine = shared.sums[turn][blockIdx.x * WARPS + thread / 32];
        if constexpr (CLUSTER) {
            if (lane < BLOCKS) cluster_store(cluster_address(&mine.first, lane), sums.first);
            if (lane < BLOCKS && BOTH) cluster_store(cluster_address(&mine.second, lane), sums.second);
        } else if (lane == 0) {
            mine = sums;
        }
        sync();
        return total<BOTH, BLOCKS * WARPS>(shared.sums[turn]);
    }

    INLINE void share_z(int i) {
        // Rounded here, so that every copy of p gets the same bits.
        shared.vectors[Z][i * THREADS + thread] = z[i] = JACOBI ? __dmul_rn(weights[i], r[i]) : r[i];
    }

    INLINE Pair true_residual() {
        UNROLL
        for (int i = 0; i < ROWS; i++) shared.vectors[X][i * THREADS + thread] = x[i];
        sync();
        Pair terms = {};
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            double product = 0;
            UNROLL
            for (int k = 0; k < WIDTH; k++) product += matrix[i][k] * load(X, places[i][k]);
            r[i] = b[i] - product;
            share_z(i);
            terms.first += r[i] * r[i];
            terms.second += r[i] * (EXPLICIT ? q[i] : z[i]);
        }
        return sum<RESIDUAL_PAIR>(terms);
    }

    INLINE Pair search(double beta) {
        Pair terms = {};
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            p[i] = fma(beta, p[i], z[i]);
            q[i] = 0;
            UNROLL
            for (int k = 0; k < WIDTH; k++) {
                touched_p[i][k] = fma(beta, touched_p[i][k], load(Z, places[i][k]));
                q[i] += matrix[i][k] * touched_p[i][k];
            }
            terms.first += p[i] * q[i];
            terms.second += p[i] * r[i];
        }
        return sum<SEARCH_PAIR>(terms);
    }

    INLINE Pair advance(double alpha) {
        Pair terms = {};
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            x[i] += alpha * p[i];
            r[i] -= alpha * q[i];
            share_z(i);
            terms.first += r[i] * r[i];
            terms.second += r[i] * z[i];
        }
        return sum<ADVANCE_PAIR>(terms);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) solve(Arguments a) {
    Sparse sparse(a);
    run_policy(a, sparse);
    UNROLL
    for (int i = 0; i < ROWS; i++) {
        if (sparse.row(i) < SIZE) a.x[sparse.row(i)] = sparse.x[i];
    }
}
