// A whole dense solve in one launch, with the matrix on the chip.
//
// Each group of GROUP threads holds every vector in registers, and ROWS rows of A, the last SHARED_ROWS of them in
// shared memory. Only a product crosses between groups. Warp-sized groups exchange it through shared memory, within
// one block or one cluster; block-sized groups exchange it as packets.
#include "solve.cuh"

constexpr int COLUMNS = (SIZE + GROUP - 1) / GROUP, REGISTER_ROWS = ROWS - SHARED_ROWS;
constexpr bool PACKETS = GROUP > 32, CLUSTER = !PACKETS && BLOCKS > 1;

struct Shared {
    // Two of each, used by turns, so that one barrier is enough between a write and the next.
    Pair sums[2][WARPS];
    double product[2][PACKETS ? 1 : BLOCKS * WARPS * ROWS];
    double row_sums[WARPS][ROWS];
    double matrix[SHARED_ROWS ? SHARED_ROWS * COLUMNS * THREADS : 1];
};

struct Dense {
    const Arguments& a;
    Shared& shared = shared_memory<Shared>();
    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
    const int first_row = (blockIdx.x * (THREADS / GROUP) + thread / GROUP) * ROWS;
    unsigned epoch = a.epoch, turn = 0;
    // Rows and columns past SIZE hold zeros.
    double matrix[REGISTER_ROWS][COLUMNS], weights[COLUMNS];
    double x[COLUMNS] = {}, r[COLUMNS] = {}, p[COLUMNS] = {}, q[COLUMNS] = {};

    INLINE int column(int j) const { return thread % GROUP + j * GROUP; }
    INLINE bool inside(int j) const { return (j + 1) * GROUP <= SIZE || column(j) < SIZE; }
    INLINE double z(int j) const { return JACOBI ? weights[j] * r[j] : r[j]; }

    INLINE double& entry(int i, int j) {
        return i < REGISTER_ROWS ? matrix[i][j] : shared.matrix[((i - REGISTER_ROWS) * COLUMNS + j) * THREADS + thread];
    }

    INLINE explicit Dense(const Arguments& arguments) : a(arguments) {
        UNROLL
        for (int j = 0; j < COLUMNS; j++) {
            weights[j] = JACOBI && inside(j) ? a.weights[column(j)] : 0;
            UNROLL
            for (int i = 0; i < ROWS; i++) {
                entry(i, j) = inside(j) && first_row + i < SIZE ? a.values[(first_row + i) * SIZE + column(j)] : 0;
            }
        }
        // A block's shared memory exists only once it has started.
        if constexpr (CLUSTER) cluster_sync();
    }

    template <bool BOTH>
    INLINE Pair sum(Pair terms) {
        const Pair sums = pair_sum<BOTH>(terms);
        if (!PACKETS) return sums;
        turn ^= 1;
        if (lane == 0) shared.sums[turn][warp] = sums;
        __syncthreads();
        return total<BOTH, WARPS>(shared.sums[turn]);
    }

    INLINE void multiply(const double (&vector)[COLUMNS], double (&product)[COLUMNS]) {
        double terms[ROWS] = {};
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            UNROLL
            for (int j = 0; j < COLUMNS; j++) terms[i] += entry(i, j) * vector[j];
        }
        const double row_sum = warp_sums<ROWS>(terms);
        // That many lanes hold each row's sum.
        constexpr int COPIES = 32 / ROWS;
        const int row = lane / COPIES, copy = lane % COPIES;
        epoch++;
        if constexpr (PACKETS) {
            if (copy == 0) shared.row_sums[warp][row] = row_sum;
            __syncthreads();
            exchange_packets(product);
        } else {
            double* whole = shared.product[epoch % 2];
            if constexpr (CLUSTER) {
                for (int block = copy; block < BLOCKS; block += COPIES) {
                    cluster_store(cluster_address(whole + first_row + row, block), row_sum);
                }
                cluster_sync();
            } else {
                if (copy == 0) whole[first_row + row] = row_sum;
                __syncthreads();
            }
            UNROLL
            for (int j = 0; j < COLUMNS; j++) product[j] = inside(j) ? whole[column(j)] : 0;
        }
    }

    // A block is two epochs ahead only once all have sent the one between, so two sets of packets are enough.
    INLINE void exchange_packets(double (&product)[COLUMNS]) {
        Packet* packets = reinterpret_cast<Packet*>(a.scratch) + epoch % 2 * SIZE;
        if (thread < ROWS && first_row + thread < SIZE) {
            double row_sum = 0;
            UNROLL
            for (int other = 0; other < WARPS; other++) row_sum += shared.row_sums[other][thread];
            packets[first_row + thread].send(row_sum, epoch);
        }
        for (Patience patience;; patience.spend()) {
            bool arrived = true;
            UNROLL
            for (int j = 0; j < COLUMNS; j++) {
                product[j] = 0;
                if (inside(j)) arrived &= packets[column(j)].receive(product[j], epoch);
            }
            if (arrived) return;
        }
    }

    INLINE Pair true_residual() {
        multiply(x, r);
        Pair terms = {};
        UNROLL
        for (int j = 0; j < COLUMNS; j++) {
            r[j] = inside(j) ? a.b[column(j)] - r[j] : 0;
            terms.first += r[j] * r[j];
            terms.second += r[j] * (EXPLICIT ? q[j] : z(j));
        }
        return sum<RESIDUAL_PAIR>(terms);
    }

    INLINE Pair search(double beta) {
        UNROLL
        for (int j = 0; j < COLUMNS; j++) p[j] = z(j) + beta * p[j];
        multiply(p, q);
        Pair terms = {};
        UNROLL
        for (int j = 0; j < COLUMNS; j++) {
            terms.first += p[j] * q[j];
            terms.second += p[j] * r[j];
        }
        return sum<SEARCH_PAIR>(terms);
    }

    INLINE Pair advance(double alpha) {
        Pair terms = {};
        UNROLL
        for (int j = 0; j < COLUMNS; j++) {
            x[j] += alpha * p[j];
            r[j] -= alpha * q[j];
            terms.first += r[j] * r[j];
            terms.second += r[j] * z(j);
        }
        return sum<ADVANCE_PAIR>(terms);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) solve(Arguments a) {
    Dense dense(a);
    run_policy(a, dense);
    UNROLL
    for (int j = 0; j < COLUMNS; j++) {
        if (dense.first_row == 0 && dense.inside(j)) a.x[dense.column(j)] = dense.x[j];
    }
}
