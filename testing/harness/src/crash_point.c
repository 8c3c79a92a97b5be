/* Preloaded, this kills the process at its CRASH_POINT-th call that syncs, renames or deletes a file. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void count_call(void) {
    static atomic_int call_count;
    if (++call_count == atoi(getenv("CRASH_POINT"))) {
        kill(getpid(), SIGKILL);
    }
}

int fsync(int file) {
    count_call();
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    count_call();
    return syscall(SYS_fdatasync, file);
}

int rename(const char *source, const char *target) {
    count_call();
    return syscall(SYS_renameat2, AT_FDCWD, source, AT_FDCWD, target, 0);
}

int unlink(const char *path) {
    count_call();
    return syscall(SYS_unlinkat, AT_FDCWD, path, 0);
}
