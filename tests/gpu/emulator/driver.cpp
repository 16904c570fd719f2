// libcuda. Each stream is a thread, so work really is queued, and each pointer is checked against its card.
#include <dlfcn.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <set>
#include <sstream>
#include <thread>
#include <vector>

#include "emulator.h"

// From cuda.h.
enum Status {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    ALREADY_LINKED = 704,
    LAUNCH_FAILED = 719,
    TOO_LARGE_TO_COOPERATE = 720,
    INVALID_CLUSTER_SIZE = 912,
};

struct LaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    Stream* stream;
    struct Attribute {
        unsigned id, pad, value[16];
    }* attributes;
    unsigned attribute_count;
};

struct Context {
    std::set<Context*> peers;
    std::set<Stream*> streams;
};

struct Stream {
    Context* context;
    std::mutex lock;
    std::condition_variable changed;
    std::deque<std::function<void()>> queue;

    void serve() {
        for (std::unique_lock held(lock);; queue.pop_front(), changed.notify_all()) {
            changed.wait(held, [&] { return !queue.empty(); });
            const auto work = queue.front();
            held.unlock();
            work();
            held.lock();
        }
    }

    void drain() {
        std::unique_lock held(lock);
        changed.wait(held, [&] { return queue.empty(); });
    }
};

struct Event {
    Context* context;
    std::shared_future<void> passed;
};

struct Function {
    Context* context;
    std::string name;
    void* kernel;
    void (*invoke)(void*, const void*);
    size_t argument_bytes;
    unsigned most_shared_bytes = 48 << 10, largest_cluster = 8;
};

namespace {

struct Allocation {
    size_t bytes;
    // Null for pinned host memory.
    Context* context;
};

Context contexts[CARDS];
thread_local Context* current;
std::vector<int> visible;
std::map<char*, Allocation> allocations;
std::map<void*, Context*> modules;
std::atomic<int> failure;
int capability = 90, processors = 16, shared_kib = 227, cooperative = 1;

// The allocation that holds the whole range, or null.
const Allocation* find(const void* address, size_t bytes) {
    char* start = const_cast<char*>(static_cast<const char*>(address));
    auto found = allocations.upper_bound(start);
    if (found == allocations.begin()) return nullptr;
    found--;
    return start + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

int allocate(char** memory, size_t bytes, Context* owner) {
    if (!current) return INVALID_CONTEXT;
    if (!bytes) return INVALID_VALUE;
    if (has_fault("small-memory") && bytes > 4096) return OUT_OF_MEMORY;
    allocations[*memory = allocate_guarded(bytes)] = {bytes, owner};
    return OK;
}

int release(char* memory) {
    if (!current || !allocations.count(memory)) return INVALID_VALUE;
    for (Stream* stream : current->streams) stream->drain();
    free_guarded(memory, allocations.extract(memory).mapped().bytes);
    return OK;
}

int check(const Function& function, const Launch& launch, const std::vector<void*>& arguments) {
    if (function.context != current) return INVALID_HANDLE;
    if (!launch.blocks || launch.threads > 1024 || launch.shared_bytes > function.most_shared_bytes)
        return INVALID_VALUE;
    if (launch.cluster && (capability < 90 || launch.blocks > function.largest_cluster)) return INVALID_CLUSTER_SIZE;
    if (launch.together && !launch.cluster && (!cooperative || int(launch.blocks) > 2 * processors)) {
        return TOO_LARGE_TO_COOPERATE;
    }
    for (void* word : arguments) {
        const Allocation* target = find(word, 1);
        if (target && target->context && target->context != current && !current->peers.count(target->context)) {
            return ILLEGAL_ADDRESS;
        }
    }
    return OK;
}

}  // namespace

std::string uuid_of(int card) { return "GPU-01234567-89ab-cdef-0123-45678900000" + std::to_string(card); }

bool has_fault(const char* name) {
    const char* fault = getenv("EMULATED_FAULT");
    return fault && !strcmp(fault, name);
}

int enqueue(Stream* stream, std::function<void()> work) {
    if (!current || !current->streams.count(stream)) return INVALID_HANDLE;
    std::lock_guard held(stream->lock);
    stream->queue.push_back(std::move(work));
    stream->changed.notify_all();
    return failure;
}

extern "C" {

int cuDriverGetVersion(int* version) { return *version = has_fault("old-driver") ? 11080 : 12040, OK; }
int cuGetErrorString(int, const char** text) { return *text = "emulated error", OK; }

int cuInit(unsigned) {
    if (const char* card = getenv("EMULATED_CARD")) {
        std::istringstream(card) >> capability >> processors >> shared_kib >> cooperative;
    }
    const char* mask = getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream entries(mask && !has_fault("ignored-mask") ? mask : "0,1,2");
    for (std::string entry; std::getline(entries, entry, ',');) {
        for (int card = 0; card < CARDS; card++) {
            if (entry == uuid_of(card) || entry == std::to_string(CARDS - 1 - card)) visible.push_back(card);
        }
    }
    return visible.empty() ? NO_DEVICE : OK;
}

int cuDeviceGetCount(int* count) { return *count = visible.size(), OK; }
int cuDeviceGet(int* device, unsigned ordinal) {
    return ordinal < visible.size() ? *device = ordinal, OK : INVALID_DEVICE;
}
int cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "Emulated GPU"), OK; }

int cuDeviceGetUuid_v2(char* uuid, int device) {
    memcpy(uuid, "\x01\x23\x45\x67\x89\xab\xcd\xef\x01\x23\x45\x67\x89\0\0", 15);
    return uuid[15] = visible.at(device), OK;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    const std::map<int, int> attributes = {
        {8, 48 << 10},
        {16, processors},
        {33, 0xe0 + visible.at(device)},
        {34, 0},
        {50, 0},
        {75, capability / 10},
        {76, capability % 10},
        {95, cooperative},
        {97, shared_kib << 10},
    };
    return attributes.count(attribute) ? *value = attributes.at(attribute), OK : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) { return *context = &contexts[visible.at(device)], OK; }
int cuCtxSetCurrent(Context* context) { return current = context, OK; }
int cuCtxEnablePeerAccess(Context* peer, unsigned) { return current->peers.insert(peer).second ? OK : ALREADY_LINKED; }

int cuDeviceCanAccessPeer(int* can, int from, int to) {
    return *can = from != to && !(has_fault("one-way-link") && visible.at(from) == 2), OK;
}

int cuMemAlloc_v2(char** memory, size_t bytes) { return allocate(memory, bytes, current); }
int cuMemHostAlloc(char** memory, size_t bytes, unsigned flags) {
    return flags == 3 ? allocate(memory, bytes, nullptr) : INVALID_VALUE;
}
int cuMemFree_v2(char* memory) { return release(memory); }
int cuMemFreeHost(char* memory) { return release(memory); }

int cuPointerGetAttribute(void* value, int attribute, char* pointer) {
    const Allocation* allocation = find(pointer, 1);
    if (!allocation) return INVALID_VALUE;
    switch (attribute) {
        case 1:
            return *static_cast<Context**>(value) = allocation->context, OK;
        case 2:
            return *static_cast<unsigned*>(value) = allocation->context ? 2 : 1, OK;
        case 8:
            return *static_cast<unsigned*>(value) = has_fault("managed-memory"), OK;
        default:
            return INVALID_VALUE;
    }
}

int cuMemsetD8Async(char* memory, unsigned char byte, size_t bytes, Stream* stream) {
    return find(memory, bytes) ? enqueue(stream, [=] { memset(memory, byte, bytes); }) : INVALID_VALUE;
}

int cuMemcpyAsync(char* to, char* from, size_t bytes, Stream* stream) {
    if ((find(to, 1) && !find(to, bytes)) || (find(from, 1) && !find(from, bytes))) return INVALID_VALUE;
    const bool corrupt = has_fault("wrong-upload") && !find(from, 1);
    return enqueue(stream, [=] {
        memcpy(to, from, bytes);
        if (corrupt) *reinterpret_cast<double*>(to) *= 1.001;
    });
}

int cuStreamCreate(Stream** stream, unsigned) {
    if (!current) return INVALID_CONTEXT;
    *stream = new Stream{};
    (*stream)->context = current;
    current->streams.insert(*stream);
    return std::thread(&Stream::serve, *stream).detach(), OK;
}

int cuStreamSynchronize(Stream* stream) { return stream->drain(), failure.load(); }
int cuStreamDestroy_v2(Stream* stream) { return stream->drain(), stream->context->streams.erase(stream), OK; }

int cuStreamQuery(Stream* stream) {
    std::lock_guard held(stream->lock);
    return stream->queue.empty() ? failure.load() : NOT_READY;
}

int cuEventCreate(Event** event, unsigned) { return *event = new Event{current, {}}, OK; }
int cuEventDestroy_v2(Event* event) { return delete event, OK; }

int cuEventRecord(Event* event, Stream* stream) {
    if (event->context != stream->context) return INVALID_HANDLE;
    auto passing = std::make_shared<std::promise<void>>();
    event->passed = passing->get_future();
    return enqueue(stream, [=] { passing->set_value(); });
}

int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
    return event->passed.valid() ? enqueue(stream, [passed = event->passed] { passed.wait(); }) : OK;
}

// An image is the path of a shared library.
int cuModuleLoadData(void** module, const char* image) {
    if (!(*module = dlopen(image, RTLD_NOW))) return fprintf(stderr, "%s\n", dlerror()), INVALID_IMAGE;
    return modules[*module] = current, OK;
}

int cuModuleUnload(void*) { return OK; }

int cuModuleGetFunction(Function** function, void* module, const char* name) {
    void* kernel = dlsym(module, name);
    if (!kernel) return NOT_FOUND;
    const auto invoke = reinterpret_cast<decltype(Function::invoke)>(dlsym(module, "invoke"));
    return *function = new Function{modules[module], name, kernel, invoke,
                                    *static_cast<size_t*>(dlsym(module, "argument_bytes"))},
           OK;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    if (attribute == 8 && value <= shared_kib << 10) return function->most_shared_bytes = value, OK;
    if (attribute == 14 && capability >= 90) return function->largest_cluster = value ? 16 : 8, OK;
    return INVALID_VALUE;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function*, int threads, size_t shared_bytes) {
    return *blocks = threads <= 256 && 2 * shared_bytes <= size_t(shared_kib) << 10 ? 2 : 1, OK;
}

int cuOccupancyMaxActiveClusters(int* clusters, Function*, const LaunchConfig* config) {
    return *clusters = processors / config->grid[0], OK;
}

int cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** parameters, void**) {
    void** words = static_cast<void**>(parameters[0]);
    const std::vector<void*> arguments(words, words + function->argument_bytes / sizeof(void*));
    Launch launch{config->grid[0], config->block[0], config->shared_bytes, false, false, [=] {
                      function->invoke(function->kernel, arguments.data());
                  }};
    for (const auto* attribute = config->attributes; attribute < config->attributes + config->attribute_count;
         attribute++) {
        launch.cluster = attribute->id == 4 && attribute->value[0] == launch.blocks;
        launch.together = launch.cluster || (attribute->id == 2 && attribute->value[0]);
        if (!launch.together) return INVALID_VALUE;
    }
    if (const int status = check(*function, launch, arguments)) return status;
    // Without the driver's promise, blocks that fit on an idle card still run together.
    launch.together |= function->name == "serve";

    static int launches;
    const bool late = ++launches > 3;
    if (has_fault("lost-step") && current == &contexts[1] && launches % 50 == 0) return OK;
    const bool crashes = (late && has_fault("crash")) || (has_fault("crash-serving") && function->name == "serve");
    return enqueue(config->stream, [=] {
        if (const char* why = failure ? nullptr : crashes ? "it was told to" : run(launch)) {
            fprintf(stderr, "emulator: the kernel %s failed: %s\n", function->name.c_str(), why);
            failure = LAUNCH_FAILED;
        }
    });
}

int cuProfilerStart() { return fputs("profiler starts\n", stderr), OK; }
int cuProfilerStop() { return fputs("profiler stops\n", stderr), OK; }
}
