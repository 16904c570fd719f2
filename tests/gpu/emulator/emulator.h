// A stand-in for NVIDIA's driver and libraries, on which the unchanged `solvers` runs its real kernel sources.
//
// It is strict where a card would be lenient, and knows nothing of speed or of a card's weaker memory order.
// EMULATED_CARD is "capability processors shared-KiB cooperative", and EMULATED_FAULT names one thing to go wrong.
#pragma once
#include <cstddef>
#include <functional>
#include <string>

#include "thread.h"

// In PCI order, card N has the UUID that ends in N. CUDA numbers them backwards.
constexpr int CARDS = 3;
std::string uuid_of(int card);
bool has_fault(const char* name);

// Memory that starts as NaNs and ends at a page that cannot be touched.
char* allocate_guarded(size_t bytes);
void free_guarded(char* memory, size_t bytes);

struct Launch {
    unsigned blocks, threads, shared_bytes;
    // Whether all blocks run at once. Otherwise each ends before the next starts.
    bool together, cluster;
    std::function<void()> kernel;
};

// Returns why the kernel failed, or null.
const char* run(const Launch& launch);

struct Stream;
// Fails unless the stream is of the current card.
int enqueue(Stream* stream, std::function<void()> work);
