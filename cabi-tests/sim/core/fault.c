// Converts a signal in a host build into a sticky device error, and reports host accesses to device memory.
#include "image.h"
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGABRT};
static struct sigaction previous_actions[NSIG];
static unsigned running_kernel_count;
static __thread Device *kernel_device;

// libomp's threads also run kernel code. They are identified by a host build's frame on their stack.
static Device *find_faulting_device(void) {
    void *frames[32];
    if (kernel_device || running_kernel_count == 0)
        return kernel_device;
    Device *device = NULL;
    for (int i = 0, count = backtrace(frames, ARRAY_LENGTH(frames)); i < count && !device; i++)
        device = host_build_find_device(frames[i]);
    return device;
}

static void handle_signal(int signal_number, siginfo_t *information, void *context) {
    bool is_invalid_address = signal_number == SIGSEGV || signal_number == SIGBUS;
    // Fails when this thread holds the lock, and so is in the simulator rather than in a kernel.
    if (pthread_mutex_lock(&sim_mutex) == 0) {
        Device *device = find_faulting_device();
        if (device)
            streams_fail(device, is_invalid_address ? ILLEGAL_ADDRESS : KERNEL_TRAPPED);
        sim_unlock();
        while (device)
            pause();
    }
    if (is_invalid_address && arena_is_device_address(information->si_addr))
        report_misuse("the host accesses device memory at %p", information->si_addr);
    if (previous_actions[signal_number].sa_flags & SA_SIGINFO) {
        previous_actions[signal_number].sa_sigaction(signal_number, information, context);
    } else {
        sigaction(signal_number, &previous_actions[signal_number], NULL);
        raise(signal_number);
    }
}

void faults_install_handlers(void) {
    static bool installed;
    struct sigaction action = {.sa_sigaction = handle_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; !installed && i < ARRAY_LENGTH(SIGNALS); i++)
        sigaction(SIGNALS[i], &action, &previous_actions[SIGNALS[i]]);
    installed = true;
}

void faults_call_kernel(Device *device, void (*body)(void *), void *argument) {
    running_kernel_count++;
    kernel_device = device;
    sim_unlock();
    body(argument);
    sim_lock();
    kernel_device = NULL;
    running_kernel_count--;
}
