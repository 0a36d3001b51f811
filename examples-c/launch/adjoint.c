// Reverse-mode differentiation as a stored plan:  adjoint [PLAN_FILE]
//
// The first task finds the range of active inputs on the device. Then two task groups run concurrently. Each thread
// keeps its forward pass on two stacks, whose depths follow from the step count that a launch binds. If PLAN_FILE
// exists the plan is loaded from it, and otherwise it is created and stored there.
enum { INPUT_COUNT = 1000, BLOCK_SIZE = 64 };

// A step folds its input at 0.5, and then applies this.
static inline double apply_step(double folded, double rate) { return rate * folded * (1 - folded / 2); }
static inline double compute_slope(double folded, int is_folded, double rate) {
    return (is_folded ? -rate : rate) * (1 - folded);
}

#ifdef KERNELS
#include "kernel.h"

// Polling another group's flag this many times takes about a second.
#ifdef __x86_64__
#define MAX_POLL_COUNT (1L << 31)
#else
#define MAX_POLL_COUNT (1L << 21)
#endif

int range[2];
int arrived[2];

KERNEL(find_active, (const double *, x)) {
    int begin = 0, end = INPUT_COUNT;
    while (begin < end && x[begin] == 0)
        begin++;
    while (end > begin && x[end - 1] == 0)
        end--;
    range[0] = begin, range[1] = end;
    arrived[0] = arrived[1] = 0;
}

// Each group polls the other's flag until a timeout. Both flags are observed only if the groups run concurrently.
KERNEL(wait_for_peer, (int, group), (int *, saw_peer)) {
    __atomic_store_n(&arrived[group], 1, __ATOMIC_RELAXED);
    for (long remaining_polls = MAX_POLL_COUNT; remaining_polls > 0 && !saw_peer[group]; remaining_polls--)
        saw_peer[group] = __atomic_load_n(&arrived[!group], __ATOMIC_RELAXED);
}

// One stack has a bit for each branch, and the other a value for each step.
KERNEL(run_forward_pass, (const double *, x), (double, rate), (int, step_count), (char *, scratch),
       (unsigned long, stride), (unsigned long, branch_offset), (unsigned long, value_offset)) {
    EACH_THREAD(thread) {
        int index = BLOCK(0) * THREADS + thread;
        if (index >= range[1] - range[0])
            continue;
        unsigned char *branches = (unsigned char *)scratch + index * stride + branch_offset;
        double *values = (double *)(scratch + index * stride + value_offset), value = x[range[0] + index];
        for (int step = 0; step < step_count; step++) {
            branches[step / 8] = (step % 8 ? branches[step / 8] : 0) | (value > 0.5) << step % 8;
            values[step] = value > 0.5 ? 1 - value : value;
            value = apply_step(values[step], rate);
        }
    }
}

KERNEL(run_reverse_pass, (double *, gradient), (double, rate), (int, step_count), (const char *, scratch),
       (unsigned long, stride), (unsigned long, branch_offset), (unsigned long, value_offset)) {
    EACH_THREAD(thread) {
        int index = BLOCK(0) * THREADS + thread;
        if (index >= range[1] - range[0])
            continue;
        const unsigned char *branches = (const unsigned char *)scratch + index * stride + branch_offset;
        const double *values = (const double *)(scratch + index * stride + value_offset);
        double adjoint = 1;
        for (int step = step_count; step-- > 0;)
            adjoint *= compute_slope(values[step], branches[step / 8] >> step % 8 & 1, rate);
        gradient[range[0] + index] = adjoint;
    }
}
#else
#include "host.h"

enum { X_SLOT, SAW_PEER_SLOT, STEP_COUNT_SLOT, FIRST_GRADIENT_SLOT, SLOT_COUNT = FIRST_GRADIENT_SLOT + 2 };

static const double RATES[2] = {0.9, 1.2};

static offramp_plan *create_plan(const offramp_module *module, const offramp_argument *slots) {
    const int *range = get_global(module, "range"), group_indexes[2] = {0, 1};
    offramp_node begin = OFFRAMP_LOAD(INT32, range), end = OFFRAMP_LOAD(INT32, range + 1);
    offramp_node step_count = OFFRAMP_SLOT_INTEGER(INT32, STEP_COUNT_SLOT), divide = OFFRAMP_OPERATOR(DIVIDE_UP);
    offramp_stack stacks[] = {
        OFFRAMP_STACK(.entry_bytes = 1, .depth = OFFRAMP_EXPRESSION(step_count, OFFRAMP_CONSTANT(8), divide)),
        OFFRAMP_STACK(.entry_bytes = sizeof(double), .depth = OFFRAMP_EXPRESSION(step_count)),
    };
    offramp_sizes sizes =
        OFFRAMP_SIZES(.stacks = stacks, .stack_count = COUNT(stacks), .scratch_begin = OFFRAMP_EXPRESSION(begin),
                      .scratch_end = OFFRAMP_EXPRESSION(end),
                      .grid = {OFFRAMP_EXPRESSION(end, begin, OFFRAMP_OPERATOR(SUBTRACT), OFFRAMP_CONSTANT(BLOCK_SIZE),
                                                  divide)});

#define PEER_ARGUMENTS(group) {OFFRAMP_VALUE(group_indexes[group]), OFFRAMP_SLOT(SAW_PEER_SLOT)}
#define PASS_ARGUMENTS(slot, group)                                                                                    \
    {OFFRAMP_SLOT(slot),     OFFRAMP_VALUE(RATES[group]), OFFRAMP_SLOT(STEP_COUNT_SLOT), OFFRAMP_SCRATCH,              \
     OFFRAMP_SCRATCH_STRIDE, OFFRAMP_STACK_OFFSET(0),     OFFRAMP_STACK_OFFSET(1)}
    offramp_argument input[] = {OFFRAMP_SLOT(X_SLOT)}, peers[][2] = {PEER_ARGUMENTS(0), PEER_ARGUMENTS(1)};
    offramp_argument passes[][7] = {PASS_ARGUMENTS(X_SLOT, 0), PASS_ARGUMENTS(X_SLOT, 1),
                                    PASS_ARGUMENTS(FIRST_GRADIENT_SLOT, 0), PASS_ARGUMENTS(FIRST_GRADIENT_SLOT + 1, 1)};

    // A launch blocks at a task that reads its size from the device, so both wait_for_peer tasks come before those.
    offramp_task tasks[7] = {OFFRAMP_TASK(.kernel = get_kernel(module, "find_active"), ARGUMENTS(input), .grid = {1})};
    for (int i = 0; i < 2; i++)
        tasks[1 + i] = (offramp_task)OFFRAMP_TASK(.kernel = get_kernel(module, "wait_for_peer"), ARGUMENTS(peers[i]),
                                                  .group = 1 + i, .grid = {1});
    for (int i = 0; i < 4; i++)
        tasks[3 + i] =
            (offramp_task)OFFRAMP_TASK(.kernel = get_kernel(module, i < 2 ? "run_forward_pass" : "run_reverse_pass"),
                                       ARGUMENTS(passes[i]), .group = 1 + i % 2, .block = {BLOCK_SIZE},
                                       .sizes = &sizes);
    offramp_plan *plan;
    check_status(offramp_plan_create(tasks, COUNT(tasks), slots, SLOT_COUNT, &plan));
    return plan;
}

static offramp_plan *load_or_create_plan(const offramp_module *module, const offramp_argument *slots,
                                         const char *path) {
    static char bytes[1 << 16];
    size_t size;
    offramp_plan *plan;
    FILE *file = fopen(path, "rb");
    if (file) {
        size = fread(bytes, 1, sizeof bytes, file);
        check_status(offramp_plan_load(module, bytes, size, &plan));
        fclose(file);
        puts("loaded the plan");
        return plan;
    }
    plan = create_plan(module, slots);
    check_status(offramp_plan_save(plan, bytes, sizeof bytes, &size));
    if (!(file = fopen(path, "wb")) || fwrite(bytes, 1, size, file) != size || fclose(file))
        perror(path), exit(1);
    puts("stored the plan");
    return plan;
}

static double differentiate_on_host(double value, double rate, int step_count) {
    double gradient = value != 0;
    for (int step = 0; step < step_count; step++) {
        double folded = value > 0.5 ? 1 - value : value;
        gradient *= compute_slope(folded, value > 0.5, rate), value = apply_step(folded, rate);
    }
    return gradient;
}

int main(int argc, char **argv) {
    static double x[INPUT_COUNT], gradients[2][INPUT_COUNT];
    int saw_peer[2], step_count, error_count = 0, has_overlapped = 1;
    offramp_argument bindings[SLOT_COUNT] = {
        [X_SLOT] = OFFRAMP_BUFFER(READ, x, sizeof x),
        [SAW_PEER_SLOT] = OFFRAMP_BUFFER(READ_WRITE, saw_peer, sizeof saw_peer),
        [STEP_COUNT_SLOT] = OFFRAMP_VALUE(step_count),
        [FIRST_GRADIENT_SLOT] = OFFRAMP_BUFFER(READ_WRITE, gradients[0], sizeof gradients[0]),
        [FIRST_GRADIENT_SLOT + 1] = OFFRAMP_BUFFER(READ_WRITE, gradients[1], sizeof gradients[1]),
    };
    const offramp_module *module = load_kernels();
    offramp_plan *plan = argc > 1 ? load_or_create_plan(module, bindings, argv[1]) : create_plan(module, bindings);

    // Each launch has more active inputs and deeper stacks.
    for (step_count = 5; step_count <= 19; step_count += 7) {
        for (int i = 100; i < 300 + 30 * step_count; i++)
            x[i] = i / 1000.0;
        saw_peer[0] = saw_peer[1] = 0;
        check_status(offramp_plan_launch(plan, bindings, SLOT_COUNT, NULL, NULL));
        has_overlapped &= saw_peer[0] && saw_peer[1];
        for (int group = 0; group < 2; group++)
            for (int i = 0; i < INPUT_COUNT; i++) {
                double expected = differentiate_on_host(x[i], RATES[group], step_count);
                error_count += !(__builtin_fabs(gradients[group][i] - expected) < 1e-12);
            }
    }
    check_status(offramp_plan_destroy(plan));
    check_status(offramp_module_unload(module));
    printf("%d wrong gradients; the groups %s\n", error_count, has_overlapped ? "overlapped" : "ran sequentially");
    return error_count != 0;
}
#endif
