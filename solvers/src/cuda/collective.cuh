// How threads add up their values and wait for one another. Every sum has a fixed order, so results repeat exactly.
// The host defines BLOCKS, THREADS and SHARED_BYTES.
#pragma once
#include "hardware.cuh"

constexpr int WARPS = THREADS / 32;

template <class Layout>
INLINE Layout& shared_memory() {
    static_assert(sizeof(Layout) <= SHARED_BYTES, "the host's plan leaves too little shared memory");
    return *reinterpret_cast<Layout*>(shared_bytes());
}

// Never fused with a product, which would round differently in each lane and let their branches part.
INLINE double add(double a, double b) { return __dadd_rn(a, b); }
INLINE float add(float a, float b) { return __fadd_rn(a, b); }

// The sum over each group of SPAN neighbouring lanes, in all of them.
template <int SPAN = 32, class T>
INLINE T warp_sum(T value) {
    UNROLL
    for (int distance = SPAN / 2; distance; distance /= 2) {
        value = add(value, __shfl_xor_sync(~0u, value, distance));
    }
    return value;
}

// COUNT sums over a warp at once, for a power of two up to 32. Lane l gets the total of values[l / (32 / COUNT)].
template <int COUNT, int SPAN = 32, class T>
INLINE T warp_sums(T* values) {
    if constexpr (COUNT == 1) {
        return warp_sum<SPAN>(values[0]);
    } else {
        const bool upper = threadIdx.x & (SPAN / 2);
        UNROLL
        for (int i = 0; i < COUNT / 2; i++) {
            const T low = values[i], high = values[i + COUNT / 2];
            values[i] = add(upper ? high : low, __shfl_xor_sync(~0u, upper ? low : high, SPAN / 2));
        }
        return warp_sums<COUNT / 2, SPAN / 2>(values);
    }
}

// Bounds a spin. After about half a minute the kernel aborts, and the host's next call fails.
struct Patience {
    const long long start = clock64();

    INLINE void spend() const {
        if (clock64() - start > (1ll << 36)) __trap();
    }
};

// A barrier for all blocks, which must be resident together. `counter` starts at 0, and serves launch after launch.
INLINE void grid_sync(unsigned* counter) {
    constexpr unsigned PHASE = 0x80000000u;
    __syncthreads();
    if (threadIdx.x == 0) {
        const unsigned old = add_release(counter, blockIdx.x == 0 ? PHASE - (BLOCKS - 1) : 1);
        for (Patience patience; ((old ^ load_acquire(counter)) & PHASE) == 0;) patience.spend();
    }
    __syncthreads();
}

// A value that needs no fence or flag: each half shares an atomic word with the epoch that it belongs to.
struct alignas(16) Packet {
    u64 words[2];

    INLINE void send(double value, unsigned epoch) {
        const u64 bits = __double_as_longlong(value), tag = u64(epoch) << 32;
        store_words(words, tag | unsigned(bits), tag | bits >> 32);
    }

    // Whether `value` is now the one of that epoch.
    INLINE bool receive(double& value, unsigned epoch) const {
        u64 low, high;
        load_words(words, low, high);
        value = __longlong_as_double(high << 32 | unsigned(low));
        return low >> 32 == epoch && high >> 32 == epoch;
    }
};
