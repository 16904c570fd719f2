/* A worker for the `paired` schedule. Build: cc -O2 worker.c -o worker */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Put your own code here. */
static void work(long size) {
    volatile long sum = 0;
    for (long i = 0; i < size; i++) sum = sum + i;
}

static long long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char** argv) {
    long size = argc > 1 ? atol(argv[1]) : 10000;
    const char *requests_path = getenv("QUARTET_REQUESTS"), *replies_path = getenv("QUARTET_REPLIES");
    FILE* requests = requests_path ? fopen(requests_path, "r") : NULL;
    FILE* replies = replies_path ? fopen(replies_path, "w") : NULL;
    if (!requests || !replies) {
        fputs("run this from a plan with \"schedule\": \"paired\"\n", stderr);
        return 2;
    }

    fputs("ready\n", replies);
    fflush(replies);
    for (long calls; fscanf(requests, "%ld", &calls) == 1;) {
        long long start = now_ns();
        while (calls--) work(size);
        fprintf(replies, "%lld\n", now_ns() - start);
        fflush(replies);
    }
    return 0;
}
