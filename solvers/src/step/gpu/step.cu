// One card's ROWS outputs of y[n] = sum H[k] u[n-k].
//
// The first NEAR_BLOCKS blocks apply the newest NEAR_TAPS taps, a warp to a row. The older taps of the next PERIOD
// outputs touch only inputs that are already known, so the other blocks compute those tails in one pass over H,
// which is spread over the PERIOD steps before them. Nothing looks ahead.
//
// A tap is STRIDE values: PORTS, padded with zeros to whole vectors. A row of H is SLOTS taps, the newest first, and
// so is the ring of inputs from wherever it starts at a step.
#include "collective.cuh"

#if BITS == 32
using Real = float;
#else
using Real = double;
#endif

struct Arguments {
    const Real* h;
    Real *ring, *tails;
    const Real* input;
    Real* output;
    const Packet* requests;
    Packet *relay, *replies;
    unsigned *committed, *barrier, *report;
    // The step's place in the ring, and how many steps were committed before it.
    unsigned position, epoch;
    u64 steps;
};

constexpr int ELEMENTS = 16 / sizeof(Real), WIDTH = SLOTS * STRIDE, NEAR_TAPS = 2 * PERIOD;
constexpr int ROW_GROUPS = (ROWS + GROUP_ROWS - 1) / GROUP_ROWS, TASKS = ROW_GROUPS * SLICES;
// A tail is stored as this many parts, each written by one task at one phase.
constexpr int PARTS = PERIOD * SLICES;
constexpr int TILE = THREADS * ELEMENTS, TILES = (WIDTH - NEAR_TAPS * STRIDE + TILE - 1) / TILE;
constexpr int WARP_ROWS = (ROWS + NEAR_BLOCKS * WARPS - 1) / (NEAR_BLOCKS * WARPS);

static_assert(PERIOD * GROUP_ROWS == 32, "a warp adds up one sum for each lane");

struct alignas(16) Vector {
    Real values[ELEMENTS];
};

struct Shared {
    Real sums[WARPS][32];
};

INLINE Vector vector_at(const Real* values) { return *reinterpret_cast<const Vector*>(values); }

// Marked as the first to leave the cache, so that a large H does not push out the ring and the newest taps.
INLINE Vector streamed_vector_at(const Real* values) {
    const int4 bits = __ldcs(reinterpret_cast<const int4*>(values));
    Vector vector;
    memcpy(&vector, &bits, sizeof vector);
    return vector;
}

INLINE void accumulate(Real& sum, Vector h, Vector u) {
    UNROLL
    for (int i = 0; i < ELEMENTS; i++) sum += h.values[i] * u.values[i];
}

// Where the ring holds the input that this column of H multiplies at this position, which may be up to 2 SLOTS.
INLINE Real* history(const Arguments& a, unsigned position, unsigned column) {
    return a.ring + (column + 2u * WIDTH - position * STRIDE) % WIDTH;
}

INLINE Real* tail_parts(const Arguments& a, unsigned position, int row) {
    return a.tails + (position % NEAR_TAPS * ROWS + row) * PARTS;
}

// Computes the parts of the next period's tails that fall to this block at this position.
INLINE void compute_tails(const Arguments& a, unsigned position) {
    Shared& shared = shared_memory<Shared>();
    const int thread = threadIdx.x, phase = position % PERIOD, next = position - phase + PERIOD;
    for (int task = blockIdx.x - NEAR_BLOCKS; task < TASKS; task += BLOCKS - NEAR_BLOCKS) {
        const int first_row = task % ROW_GROUPS * GROUP_ROWS, part = task / ROW_GROUPS * PERIOD + phase;
        const int end = u64(TILES) * (part + 1) / PARTS;
        Real sums[32] = {};
        for (int tile = u64(TILES) * part / PARTS; tile < end; tile++) {
            const int column = NEAR_TAPS * STRIDE + tile * TILE + thread * ELEMENTS;
            if (column >= WIDTH) break;
            Vector h[GROUP_ROWS];
            UNROLL
            for (int i = 0; i < GROUP_ROWS; i++) {
                h[i] = streamed_vector_at(a.h + u64(first_row + i < ROWS ? first_row + i : first_row) * WIDTH + column);
            }
            UNROLL
            for (int step = 0; step < PERIOD; step++) {
                const Vector u = vector_at(history(a, next + step, column));
                UNROLL
                for (int i = 0; i < GROUP_ROWS; i++) accumulate(sums[step * GROUP_ROWS + i], h[i], u);
            }
        }
        shared.sums[thread / 32][thread % 32] = warp_sums<32>(sums);
        __syncthreads();
        const int row = first_row + thread % GROUP_ROWS;
        if (thread < 32 && row < ROWS) {
            Real sum = 0;
            UNROLL
            for (int warp = 0; warp < WARPS; warp++) sum += shared.sums[warp][thread];
            tail_parts(a, next + thread / GROUP_ROWS, row)[part] = sum;
        }
        __syncthreads();
    }
}

INLINE int near_row(int i) { return (i * NEAR_BLOCKS + blockIdx.x) * WARPS + threadIdx.x / 32; }

// This lane's share of all that is known of a row before its input.
INLINE Real older_terms(const Arguments& a, unsigned position, int row) {
    const int lane = threadIdx.x % 32;
    Real sum = 0;
    UNROLL_4
    for (int part = lane; part < PARTS; part += 32) sum += tail_parts(a, position, row)[part];
    UNROLL_4
    for (int column = STRIDE + lane * ELEMENTS; column < NEAR_TAPS * STRIDE; column += 32 * ELEMENTS) {
        accumulate(sum, vector_at(a.h + u64(row) * WIDTH + column), vector_at(history(a, position, column)));
    }
    return sum;
}

INLINE Real finish_row(const Arguments& a, Real sum, int row, const Real* input) {
    for (int column = threadIdx.x % 32 * ELEMENTS; column < STRIDE; column += 32 * ELEMENTS) {
        accumulate(sum, vector_at(a.h + u64(row) * WIDTH + column), vector_at(input + column));
    }
    return warp_sum(sum);
}

// The count moves only from the epoch that the host expects, so a step lost or out of turn stops it for good.
INLINE void commit(const Arguments& a, unsigned epoch) {
    if (blockIdx.x == 0 && threadIdx.x == 0) atomicCAS(a.committed, epoch, epoch + 1);
}

// One step from `input` to `output`.
extern "C" __global__ void __launch_bounds__(THREADS, 2) step(Arguments a) {
    if (blockIdx.x >= NEAR_BLOCKS) return compute_tails(a, a.position);
    for (int i = 0; i < WARP_ROWS && near_row(i) < ROWS; i++) {
        const Real y = finish_row(a, older_terms(a, a.position, near_row(i)), near_row(i), a.input);
        if (threadIdx.x % 32 == 0) a.output[near_row(i)] = y;
    }
    for (int port = threadIdx.x; blockIdx.x == 0 && port < PORTS; port += THREADS) {
        *history(a, a.position, port) = a.input[port];
    }
    commit(a, a.epoch);
}

// One step from the host's `requests` to its `replies`. The host sends an input only when it has every row of the
// last output, so one packet for each port is enough.
INLINE void answer(const Arguments& a, unsigned position, unsigned epoch) {
    Real sums[WARP_ROWS] = {};
    for (int i = 0; i < WARP_ROWS && near_row(i) < ROWS; i++) sums[i] = older_terms(a, position, near_row(i));
    // Only one block polls the host, since more would swamp the bus. Every block stores the same input in the ring.
    const Packet* mailbox = blockIdx.x == 0 ? a.requests : a.relay;
    for (int port = threadIdx.x; port < PORTS; port += THREADS) {
        double u;
        for (Patience patience; !mailbox[port].receive(u, epoch + 1);) patience.spend();
        if (blockIdx.x == 0 && NEAR_BLOCKS > 1) a.relay[port].send(u, epoch + 1);
        *history(a, position, port) = Real(u);
    }
    __syncthreads();
    for (int i = 0; i < WARP_ROWS && near_row(i) < ROWS; i++) {
        const Real y = finish_row(a, sums[i], near_row(i), history(a, position, 0));
        if (threadIdx.x % 32 == 0) a.replies[near_row(i)].send(y, epoch + 1);
    }
    commit(a, epoch);
}

// Stays on the card for `steps` steps from position 0, so that none of them pays for a launch.
extern "C" __global__ void __launch_bounds__(THREADS, 2) serve(Arguments a) {
    unsigned position = 0;
    for (u64 done = 0; done < a.steps; done++, position = (position + 1) % SLOTS) {
        if (blockIdx.x < NEAR_BLOCKS)
            answer(a, position, a.epoch + unsigned(done));
        else
            compute_tails(a, position);
        if (position % PERIOD == PERIOD - 1) grid_sync(a.barrier);
    }
}

// Runs on the root, and reads another card's count across the link to it.
extern "C" __global__ void read_epoch(Arguments a) { *a.report = *a.committed; }
