/* A memory-bound benchmark that every contender can time. One call sweeps KIB kibibytes SWEEPS times.
 *
 *   worker KIB SWEEPS turns          takes turns
 *   worker KIB SWEEPS rounds FILE WARMUPS ROUNDS CALLS    writes an artifact
 *   worker KIB SWEEPS exit CALLS     is timed from outside
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static volatile char* memory;
static long bytes, sweeps;

void prepare(long kib, long sweeps_per_call) {
    bytes = kib * 1024;
    sweeps = sweeps_per_call;
    memory = memset(malloc(bytes), 1, bytes);
}

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

long time_calls(long calls) {
    long start = now_ns();
    for (long sweep = 0; sweep < calls * sweeps; sweep++)
        for (long line = 0; line < bytes; line += 64) memory[line];
    return now_ns() - start;
}

static void take_turns(void) {
    FILE *requests = fopen(getenv("QUARTET_REQUESTS"), "r"), *replies = fopen(getenv("QUARTET_REPLIES"), "w");
    setlinebuf(replies);
    fputs("ready\n", replies);
    for (long calls; fscanf(requests, "%ld", &calls) == 1;) fprintf(replies, "%ld\n", time_calls(calls));
}

static void write_rounds(const char* path, long warmups, long rounds, long calls) {
    FILE* file = fopen(path, "w");
    fprintf(file, "{\"schema_version\": 1, \"cases\": [{\"case\": {\"name\": \"sweep\"}, ");
    fprintf(file, "\"sampling\": {\"repetitions\": %ld}, \"results\": [{\"name\": \"main\", \"round_elapsed_ns\": [",
            calls);
    time_calls(warmups * calls);
    for (long round = 0; round < rounds; round++) fprintf(file, "%s%ld", round ? ", " : "", time_calls(calls));
    fputs("]}]}]}\n", file);
    fclose(file);
}

int main(int argc, char** argv) {
    if (argc < 4) return 2;
    prepare(atol(argv[1]), atol(argv[2]));
    if (!strcmp(argv[3], "rounds"))
        write_rounds(argv[4], atol(argv[5]), atol(argv[6]), atol(argv[7]));
    else if (!strcmp(argv[3], "exit"))
        time_calls(atol(argv[4]));
    else
        take_turns();
    return 0;
}
