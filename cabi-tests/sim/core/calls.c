// Common handling of every driver call: locking, counting, logging and fault injection.
#include "sim.h"
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// An error-checking mutex lets the fault handler detect that its own thread holds the lock.
pthread_mutex_t sim_mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

static struct {
    const char *name;
    long count;
} call_counts[128];
static long total_count;
static __thread const char *current_call;

static FILE *log_file;
static char failing_name[64];
static long failing_number; // 0 for every call of that name
static bool in_forked_child;

void sim_lock(void) { pthread_mutex_lock(&sim_mutex); }

void sim_unlock(void) { pthread_mutex_unlock(&sim_mutex); }

static void reset_after_fork(void) {
    sim_mutex = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    in_forked_child = total_count > 0;
}

__attribute__((constructor)) static void read_settings(void) {
    const char *path = get_text_setting("LOG", NULL), *fail = get_text_setting("FAIL", "");
    if (path && !(log_file = strcmp(path, "-") ? fopen(path, "ae") : stderr))
        report_misuse("cannot open the log %s: %m", path);
    if (sscanf(fail, "%ld", &failing_number) != 1)
        sscanf(fail, "%63[^:]:%ld", failing_name, &failing_number);
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static long count_call(const char *name) {
    size_t slot = 0;
    while (call_counts[slot].name && call_counts[slot].name != name)
        slot++;
    call_counts[slot].name = name;
    total_count++;
    return ++call_counts[slot].count;
}

static bool should_inject_failure(const char *name, long call_number) {
    if (!*failing_name)
        return total_count == failing_number;
    return strcmp(name, failing_name) == 0 && (failing_number == 0 || failing_number == call_number);
}

Status call_begin(const char *name) {
    sim_lock();
    current_call = name;
    // Neither real driver is usable in a forked child.
    if (in_forked_child)
        return NOT_INITIALISED;
    log_line("%s", name);
    if (!should_inject_failure(name, count_call(name)))
        return OK;
    fprintf(stderr, "offramp-sim: failing call %ld, %s\n", total_count, name);
    return strcasestr(name, "alloc") ? OUT_OF_MEMORY : INJECTED;
}

Status call_end(Status status) {
    current_call = NULL;
    sim_unlock();
    return status;
}

bool is_log_enabled(void) { return log_file; }

void log_line(const char *format, ...) {
    if (!log_file)
        return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(log_file, format, arguments);
    va_end(arguments);
    fputc('\n', log_file);
    fflush(log_file);
}

void report_misuse(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "offramp-sim: misuse: %s%s%s\n", message, current_call ? ", detected in " : "",
            current_call ?: "");
    signal(SIGABRT, SIG_DFL);
    abort();
}

void *allocate_zeroed(size_t size) {
    void *memory = calloc(1, size ?: 1);
    if (!memory)
        report_misuse("cannot allocate %zu bytes of host memory", size);
    return memory;
}

long offramp_sim_count_calls(const char *name) {
    sim_lock();
    long count = name ? 0 : total_count;
    for (size_t slot = 0; name && call_counts[slot].name; slot++)
        if (strcmp(call_counts[slot].name, name) == 0)
            count = call_counts[slot].count;
    sim_unlock();
    return count;
}
