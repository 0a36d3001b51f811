// Records a task in a child process, and replays it through the C API. The kernel follows a pointer in its data.
typedef struct {
    long *target;
    long addend;
} AddRequest;

#ifdef KERNELS
#include "kernel.h"

KERNEL(set_target, (AddRequest *, request), (long *, target)) { request->target = target; }

KERNEL(add_values, (const AddRequest *, request)) { request->target[BLOCK(0)] += request->addend; }
#else
#include "host.h"
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "check failed: " #condition "\n"), exit(1)))

static int run_to_be_recorded(const char *directory) {
    setenv("OFFRAMP_RECORD", directory, 1);
    setenv("OFFRAMP_RECORD_KERNEL", "add_values", 1);
    long sums[2] = {40, 50};
    AddRequest request = {NULL, 2};
    const offramp_module *module = load_kernels();
    offramp_argument arguments[] = {OFFRAMP_BUFFER(READ, &request, sizeof request),
                                    OFFRAMP_BUFFER(READ_WRITE, sums, sizeof sums)};
    offramp_task tasks[] = {
        OFFRAMP_TASK(.kernel = get_kernel(module, "set_target"), ARGUMENTS(arguments), .grid = {1}),
        OFFRAMP_TASK(.kernel = get_kernel(module, "add_values"), .arguments = arguments, .argument_count = 1,
                     .grid = {2}),
    };
    check_status(offramp_submit(tasks, COUNT(tasks), NULL));
    return sums[0] != 42 || sums[1] != 52;
}

int main(void) {
    char parent[] = "/tmp/offramp-replay-XXXXXX", directory[64], remove_command[64];
    int status, runs = 0;
    REQUIRE(mkdtemp(parent));
    snprintf(directory, sizeof directory, "%s/recording", parent);
    if (fork() == 0)
        return run_to_be_recorded(directory);
    REQUIRE(wait(&status) > 0 && status == 0);

    // The second iteration checks that closing the replay released its addresses.
    for (int iteration = 0; iteration < 2; iteration++) {
        offramp_replay *replay, *second;
        offramp_replay_outcome full_outcome = {sizeof full_outcome}, partial_outcome = {sizeof partial_outcome};
        check_status(offramp_replay_open(directory, &replay));
        REQUIRE(offramp_replay_open(directory, &second) == OFFRAMP_FAILED && strstr(offramp_last_error(), "in use"));
        check_status(offramp_replay_run(replay, &(offramp_replay_options){sizeof(offramp_replay_options), .teams = 1},
                                        &partial_outcome));
        check_status(
            offramp_replay_run(replay, &(offramp_replay_options){sizeof(offramp_replay_options)}, &full_outcome));
        REQUIRE(full_outcome.differing_bytes == 0 && full_outcome.grid[0] == 2 && full_outcome.nanoseconds > 0 &&
                !strcmp(full_outcome.kernel, "add_values"));
        REQUIRE(partial_outcome.differing_bytes == 1 && partial_outcome.differing_offset == sizeof(long));
        REQUIRE(full_outcome.device_allocation && full_outcome.device_allocation == partial_outcome.device_allocation);
        offramp_replay_close(replay);
        runs += 2;
    }
    snprintf(remove_command, sizeof remove_command, "rm -r %s", parent);
    printf("replayed %d times\n", runs);
    return system(remove_command) != 0;
}
#endif
