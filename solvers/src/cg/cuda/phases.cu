// A solve as one launch for each operation, which leaves each block's sums in `sums`.
//
// The host adds them up and runs the policy. With DEVICE_SCALARS the after_* kernels do that instead, and the host
// queues several iterations ahead; those past a checkpoint then do nothing.
#include "rows.cuh"

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

struct Shared {
    Pair warps[WARPS];
};

INLINE bool is_idle(const Arguments& a) { return DEVICE_SCALARS && a.policy->status != ITERATING; }

template <bool BOTH>
INLINE void store(const Arguments& a, Pair terms) {
    store_block_sum<BOTH>(terms, shared_memory<Shared>().warps, a.sums);
}

KERNEL start(Arguments a) {
    Rows(a).start();
    if (DEVICE_SCALARS && blockIdx.x == 0 && threadIdx.x == 0) *a.policy = {};
}

KERNEL true_residual(Arguments a) { store<RESIDUAL_PAIR>(a, Rows(a).true_residual()); }

KERNEL turn_direction(Arguments a) {
    if (!is_idle(a)) Rows(a).turn_direction(DEVICE_SCALARS ? a.policy->beta : a.scalar);
}

KERNEL search(Arguments a) {
    if (!is_idle(a)) store<SEARCH_PAIR>(a, Rows(a).search());
}

KERNEL advance(Arguments a) {
    if (!is_idle(a)) store<ADVANCE_PAIR>(a, Rows(a).advance(DEVICE_SCALARS ? a.policy->alpha : a.scalar));
}

// For one warp.
template <class Decide>
INLINE void decide(const Arguments& a, Status expected, Decide next) {
    const Pair sums = total<true, BLOCKS>(a.sums);
    if (threadIdx.x != 0 || a.policy->status != expected) return;
    next(sums);
    a.policy->report(a);
}

KERNEL after_true_residual(Arguments a) {
    decide(a, CHECKING, [&](Pair sums) { a.policy->after_true_residual(a, sums); });
}

KERNEL after_search(Arguments a) {
    decide(a, ITERATING, [&](Pair sums) { a.policy->after_search(sums); });
}

KERNEL after_advance(Arguments a) {
    decide(a, ITERATING, [&](Pair sums) { a.policy->after_advance(sums); });
}
