// What a kernel's thread can ask of the emulator.
#pragma once

using u64 = unsigned long long;

struct Index {
    unsigned x;
};

enum class Scope { WARP, BLOCK, CLUSTER };

Index thread_index();
Index block_index();
char* shared_memory_of(unsigned block);
void wait_for(Scope scope);
double shuffle(double value, int distance);
// Lets the threads that spin look again, ahead of all others.
void wake_spinners();
long long yield_and_tell_time();
[[noreturn]] void abort_kernel(const char* why);
