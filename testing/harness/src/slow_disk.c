/* Preloaded, this makes each sync take SYNC_DELAY_MICROS longer, as on a cloud disk. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(SYNC_DELAY_MICROS);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(SYNC_DELAY_MICROS);
    return syscall(SYS_fdatasync, file);
}
