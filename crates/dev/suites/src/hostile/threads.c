/* Preloaded, this aborts a process that detaches a thread once its working folder has the file
 * `ending`. It stands for a crash in glibc that is too rare to wait for. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

int pthread_detach(pthread_t thread) {
    (void)thread;
    if (access("ending", F_OK) == 0) {
        abort();
    }
    return 0;
}
