/* A stand-in for libnvidia-ml.so.1. It lists four cards out of PCI order, and denies access to the last. */
#include <stdio.h>
#include <string.h>

enum { SUCCESS = 0, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, CARDS = 4 };

typedef struct {
    const char* uuid;
    unsigned bus, processes;
    unsigned long long throttles;
} Card;

typedef struct {
    char legacy_address[16];
    unsigned domain, bus, device, model, subsystem;
    char address[32];
} Pci;

static const Card cards[CARDS] = {
    {"GPU-third", 0xc1, 0, 0x1 /* idle */},
    {"GPU-first", 0x0a, 1, 0x4 /* power cap */},
    {"GPU-second", 0x3b, 0, 0},
    {"GPU-denied", 0x01, 0, 0},
};

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = CARDS, SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const Card** card) {
    *card = &cards[index];
    return index == CARDS - 1 ? NO_PERMISSION : SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, const Card** card) {
    for (*card = cards; *card < cards + CARDS; ++*card)
        if (!strcmp((*card)->uuid, uuid)) return SUCCESS;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(const Card* card, char* text, unsigned size) {
    return snprintf(text, size, "%s", card->uuid) < 0;
}
int nvmlDeviceGetName(const Card* card, char* text, unsigned size) { return snprintf(text, size, "Stand-in") < 0; }
int nvmlDeviceGetPciInfo_v3(const Card* card, Pci* pci) {
    return *pci = (Pci){.domain = 0xfffe, .bus = card->bus}, SUCCESS;
}
int nvmlDeviceGetClockInfo(const Card* card, int clock, unsigned* mhz) { return *mhz = 1000 * clock, SUCCESS; }
int nvmlDeviceGetCurrentClocksThrottleReasons(const Card* card, unsigned long long* bits) {
    return *bits = card->throttles, SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const Card* card, unsigned* count, void* processes) {
    *count = card->processes;
    return *count ? INSUFFICIENT_SIZE : SUCCESS;
}
