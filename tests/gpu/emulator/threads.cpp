// Runs each thread of a launch as a fiber. A fiber runs until it must wait, and those woken last go first, in a
// random order. So a warp runs as far ahead as its barriers let it, and a missing one gives a wrong answer.
#undef _FORTIFY_SOURCE
#include <sched.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "emulator.h"

namespace {

struct Fiber {
    static constexpr size_t STACK = 32 << 10;
    std::unique_ptr<char[]> stack{new char[STACK]};
    jmp_buf resume;
    unsigned block, thread, shuffles;
};

using Fibers = std::vector<Fiber*>;

struct Warp {
    Fibers waiting;
    double values[2][32];
};

struct Block {
    std::vector<Warp> warps;
    Fibers waiting;
    char* shared;
    bool started = false;
    unsigned ended = 0;
};

struct Scheduler {
    std::deque<Fiber> pool;
    std::minstd_rand random;
    const Launch* launch;
    std::vector<Block> blocks;
    Fibers ready, spinning, waiting_for_cluster;
    Fiber* current;
    jmp_buf home;
    long long time;
    const char* failure;

    void wake(Fibers& fibers) {
        std::shuffle(fibers.begin(), fibers.end(), random);
        ready.insert(ready.end(), fibers.begin(), fibers.end());
        fibers.clear();
    }

    void suspend() {
        if (!_setjmp(current->resume)) _longjmp(home, 1);
    }

    void resume(Fiber* fiber) {
        current = fiber;
        if (!_setjmp(home)) _longjmp(fiber->resume, 1);
    }

    void add_fiber();
    void run_blocks(const std::vector<unsigned>& wave);
};

// One for each stream's thread.
thread_local Scheduler* scheduler;

void serve() {
    for (Scheduler& self = *scheduler;;) {
        self.suspend();
        self.blocks[self.current->block].started = true;
        self.launch->kernel();
        self.blocks[self.current->block].ended++;
    }
}

void Scheduler::add_fiber() {
    current = &pool.emplace_back();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {current->stack.get(), 0, Fiber::STACK};
    makecontext(&context, serve, 0);
    if (!_setjmp(home)) setcontext(&context);
}

void Scheduler::run_blocks(const std::vector<unsigned>& wave) {
    while (pool.size() < wave.size() * launch->threads) add_fiber();
    auto fiber = pool.begin();
    for (unsigned block : wave) {
        blocks[block].warps.resize((launch->threads + 31) / 32);
        blocks[block].shared = allocate_guarded(launch->shared_bytes);
        for (unsigned thread = 0; thread < launch->threads; thread++, fiber++) {
            fiber->block = block, fiber->thread = thread, fiber->shuffles = 0;
            spinning.push_back(&*fiber);
        }
        // One block gets as far as it can before the next has started.
        wake(spinning);
    }
    while (!failure && ready.size() + spinning.size() > 0) {
        time = std::chrono::steady_clock::now().time_since_epoch().count();
        wake(spinning);
        while (!failure && !ready.empty()) {
            Fiber* next = ready.back();
            ready.pop_back();
            resume(next);
        }
        if (!spinning.empty()) sched_yield();
    }
    for (unsigned block : wave) {
        if (!failure && blocks[block].ended < launch->threads) failure = "some threads never reached a barrier";
        free_guarded(blocks[block].shared, launch->shared_bytes);
    }
}

size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

char* allocate_guarded(size_t bytes) {
    const size_t page = getpagesize(), usable = rounded(bytes, page);
    char* pages = static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + page, usable, PROT_READ | PROT_WRITE);
    std::memset(pages + page, 0xff, usable);
    return pages + page + usable - rounded(bytes, 16);
}

void free_guarded(char* memory, size_t bytes) {
    const size_t page = getpagesize(), usable = rounded(bytes, page);
    munmap(memory + rounded(bytes, 16) - usable - page, usable + 2 * page);
}

const char* run(const Launch& launch) {
    if (!scheduler) scheduler = new Scheduler{};
    scheduler->launch = &launch;
    scheduler->blocks.assign(launch.blocks, {});
    std::vector<unsigned> order(launch.blocks);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), scheduler->random);
    if (launch.together) scheduler->run_blocks(order);
    for (unsigned i = 0; !launch.together && !scheduler->failure && i < launch.blocks; i++) {
        scheduler->run_blocks({order[i]});
    }
    return scheduler->failure;
}

Index thread_index() { return {scheduler->current->thread}; }
Index block_index() { return {scheduler->current->block}; }

void abort_kernel(const char* why) {
    scheduler->failure = why;
    _longjmp(scheduler->home, 1);
}

char* shared_memory_of(unsigned block) {
    const Launch& launch = *scheduler->launch;
    if (block != scheduler->current->block && (!launch.cluster || block >= launch.blocks)) {
        abort_kernel("it reached outside its cluster");
    }
    const Block& owner = scheduler->blocks[block];
    if (!owner.started || owner.ended == launch.threads) abort_kernel("it reached into a block that is not running");
    return owner.shared;
}

void wait_for(Scope scope) {
    Scheduler& self = *scheduler;
    Block& block = self.blocks[self.current->block];
    if (scope == Scope::CLUSTER && !self.launch->cluster) abort_kernel("it is not in a cluster");
    Fibers* const queues[] = {&block.warps[self.current->thread / 32].waiting, &block.waiting,
                              &self.waiting_for_cluster};
    const unsigned sizes[] = {32, self.launch->threads, self.launch->blocks * self.launch->threads};
    Fibers& waiting = *queues[int(scope)];
    waiting.push_back(self.current);
    if (waiting.size() == sizes[int(scope)]) self.wake(waiting);
    self.suspend();
}

double shuffle(double value, int distance) {
    Fiber& fiber = *scheduler->current;
    double* values = scheduler->blocks[fiber.block].warps[fiber.thread / 32].values[fiber.shuffles++ % 2];
    values[fiber.thread % 32] = value;
    wait_for(Scope::WARP);
    return values[fiber.thread % 32 ^ distance];
}

void wake_spinners() { scheduler->wake(scheduler->spinning); }

long long yield_and_tell_time() {
    scheduler->spinning.push_back(scheduler->current);
    scheduler->suspend();
    return scheduler->time;
}
