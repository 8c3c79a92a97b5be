/* Preloaded before libfaketime, this makes CLOCK_BOOTTIME follow the wall clock, so that a forward step is a system suspend. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int (*read_clock)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
    return read_clock(clock == CLOCK_BOOTTIME ? CLOCK_REALTIME : clock, time);
}
