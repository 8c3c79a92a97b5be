/* Preloaded, this makes a lookup of any path that contains "hung-mount" block, as on a dead NFS server. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

char *realpath(const char *path, char *resolved_path) {
    while (strstr(path, "hung-mount")) {
        pause();
    }
    char *(*original_realpath)(const char *, char *) = dlsym(RTLD_NEXT, "realpath");
    return original_realpath(path, resolved_path);
}
