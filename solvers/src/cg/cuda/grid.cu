// A whole solve of any size and any sparsity in one launch, with three barriers an iteration across the card.
// With SHARED_VECTORS, each block keeps its part of x, r and q in shared memory.
#include "rows.cuh"

struct Shared {
    Pair warps[WARPS], sums;
    double vectors[3][SHARED_VECTORS ? BLOCK_ROWS : 1];
};

struct Grid {
    const Arguments& a;
    Shared& shared = shared_memory<Shared>();
    Rows rows{a};
    unsigned turn = 0;

    INLINE explicit Grid(const Arguments& arguments) : a(arguments) {
        if (SHARED_VECTORS) rows.x = shared.vectors[0], rows.r = shared.vectors[1], rows.q = shared.vectors[2];
        rows.start();
    }

    template <bool BOTH>
    INLINE Pair sum(Pair terms) {
        // Used by turns, so that one barrier is enough between a write and the next.
        turn ^= 1;
        Pair* blocks = a.sums + turn * BLOCKS;
        store_block_sum<BOTH>(terms, shared.warps, blocks);
        grid_sync(a.barrier);
        if (threadIdx.x < 32) {
            terms = total<BOTH, BLOCKS>(blocks);
            if (threadIdx.x == 0) shared.sums = terms;
        }
        __syncthreads();
        return shared.sums;
    }

    // Every solve that has an answer ends here, so this also writes the output.
    INLINE Pair true_residual() {
        for (int i = threadIdx.x; SHARED_VECTORS && i < rows.count; i += THREADS) a.x[rows.first + i] = rows.x[i];
        grid_sync(a.barrier);
        return sum<RESIDUAL_PAIR>(rows.true_residual());
    }

    INLINE Pair search(double beta) {
        rows.turn_direction(beta);
        grid_sync(a.barrier);
        return sum<SEARCH_PAIR>(rows.search());
    }

    INLINE Pair advance(double alpha) { return sum<ADVANCE_PAIR>(rows.advance(alpha)); }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) solve(Arguments a) {
    Grid grid(a);
    run_policy(a, grid);
}
