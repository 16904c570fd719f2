// All the inline PTX. The tests swap this one file for a CPU's version, and run every other line as it stands.
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define UNROLL_4 _Pragma("unroll 4")

using u64 = unsigned long long;

INLINE char* shared_bytes() {
    extern __shared__ __align__(16) char bytes[];
    return bytes;
}

// Adds to a counter once this thread's earlier writes are visible to the whole card. Returns the old count.
INLINE unsigned add_release(unsigned* counter, unsigned amount) {
    unsigned old;
#if __CUDA_ARCH__ >= 700
    asm volatile("atom.add.release.gpu.u32 %0,[%1],%2;" : "=r"(old) : "l"(counter), "r"(amount) : "memory");
#else
    __threadfence();
    old = atomicAdd(counter, amount);
#endif
    return old;
}

INLINE unsigned load_acquire(const unsigned* counter) {
    unsigned count;
#if __CUDA_ARCH__ >= 700
    asm volatile("ld.acquire.gpu.u32 %0,[%1];" : "=r"(count) : "l"(counter) : "memory");
#else
    count = *static_cast<const volatile unsigned*>(counter);
    __threadfence();
#endif
    return count;
}

// Two words in one access that no cache of this block holds back. Each word is atomic; the pair is not.
INLINE void store_words(u64* at, u64 low, u64 high) {
    asm volatile("st.volatile.global.v2.u64 [%0],{%1,%2};" ::"l"(at), "l"(low), "l"(high) : "memory");
}

INLINE void load_words(const u64* at, u64& low, u64& high) {
    asm volatile("ld.volatile.global.v2.u64 {%0,%1},[%2];" : "=l"(low), "=l"(high) : "l"(at) : "memory");
}

// What follows needs compute capability 9.0.
INLINE void cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// The place that `local` has in the shared memory of another block of the cluster.
INLINE unsigned cluster_address(const double* local, int block) {
    unsigned address = __cvta_generic_to_shared(local);
    asm("mapa.shared::cluster.u32 %0,%0,%1;" : "+r"(address) : "r"(block));
    return address;
}

INLINE double cluster_load(unsigned address) {
    double value;
    asm volatile("ld.shared::cluster.f64 %0,[%1];" : "=d"(value) : "r"(address) : "memory");
    return value;
}

INLINE void cluster_store(unsigned address, double value) {
    asm volatile("st.shared::cluster.f64 [%0],%1;" ::"r"(address), "d"(value) : "memory");
}
