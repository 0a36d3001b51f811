// Plans, size expressions and ordering, on any device. The cases are in plans/, and share one build of these kernels.
#include "task_kernels.h"

typedef struct {
    unsigned long stride, offsets[2], depths[2];
    char *scratch;
} ScratchReport;

#ifdef KERNELS
KERNEL(mix_values, (unsigned long *, target), (const unsigned long *, source), (unsigned, term)) {
    *target = *target * 31 + *source + term;
}

KERNEL(count_blocks, (long *, count)) {
    if (BLOCK(0) + BLOCK(1) + BLOCK(2) == 0)
        *count = BLOCKS(0) * BLOCKS(1) * BLOCKS(2);
}

// Writes all the scratch of `thread_count` threads.
KERNEL(report_scratch, (ScratchReport *, report), (int, thread_count), (char *, scratch), (unsigned long, stride),
       (unsigned long, offset_0), (unsigned long, offset_1), (unsigned long, depth_0), (unsigned long, depth_1)) {
    for (volatile long i = 0; i < thread_count * (long)stride; i++)
        scratch[i] = 1;
    *report = (ScratchReport){stride, {offset_0, offset_1}, {depth_0, depth_1}, scratch};
}

KERNEL(increment_range, (int *, values), (unsigned, count)) {
    EACH_THREAD(thread)
    for (unsigned i = BLOCK(0) * THREADS + thread; i < count; i += BLOCKS(0) * THREADS)
        values[i]++;
}
#else
#define ARRAY_OF(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define TASKS(...) ARRAY_OF(offramp_task, __VA_ARGS__)
#define SLOTS(...) ARRAY_OF(offramp_argument, __VA_ARGS__)
#define NO_SLOTS NULL, 0
#define POINTER_SLOT OFFRAMP_DEVICE_POINTER(NULL)
#define LAUNCH(plan, ...) offramp_plan_launch(plan, SLOTS(__VA_ARGS__), NULL, NULL)
#define SIZES(...) .sizes = &(offramp_sizes)OFFRAMP_SIZES(__VA_ARGS__)
#define GRID(...) SIZES(.grid = {OFFRAMP_EXPRESSION(__VA_ARGS__)})
// Appends the digit in slot 1 to the buffer in slot 0.
#define APPEND_SLOT(...) TASK(append_digit, ARGUMENT_LIST(OFFRAMP_SLOT(0), OFFRAMP_SLOT(1)), .grid = {1}, __VA_ARGS__)
#define DIGIT_SLOTS SLOTS(POINTER_SLOT, VALUE_OF(int, 0))
#define LAUNCH_DIGIT(plan, digits, digit) LAUNCH(plan, READ_WRITE_BUFFER(digits), VALUE_OF(int, digit))

static offramp_plan *create_plan(const offramp_task *tasks, size_t task_count, const offramp_argument *slots,
                                 size_t slot_count) {
    offramp_plan *plan;
    check_status(offramp_plan_create(tasks, task_count, slots, slot_count, &plan));
    return plan;
}

static char *save_plan(const offramp_plan *plan, size_t *size) {
    check_status(offramp_plan_save(plan, NULL, 0, size));
    char *bytes = malloc(*size);
    check_status(offramp_plan_save(plan, bytes, *size, size));
    return bytes;
}

// Replaces `plan` with its stored form, loaded against `module`.
static offramp_plan *reload_plan(offramp_plan *plan, const offramp_module *module) {
    size_t size;
    char *bytes = save_plan(plan, &size);
    check_status(offramp_plan_destroy(plan));
    check_status(offramp_plan_load(module, bytes, size, &plan));
    free(bytes);
    return plan;
}

static int is_cuda(void) { return get_properties().platform == OFFRAMP_PLATFORM_CUDA; }

static int is_simulated(void) { return SIM(count_calls) != NULL; }

#define MAP(variable) check_status(offramp_map(get_device(), &(variable), sizeof(variable), OFFRAMP_ARGUMENT_READ))
#define UNMAP(variable) check_status(offramp_unmap(get_device(), &(variable), sizeof(variable), OFFRAMP_ARGUMENT_WRITE))

#include "plans/graphs.h"
#include "plans/ordering.h"
#include "plans/sizes.h"
#include "plans/slots.h"
#include "plans/storage.h"
#endif
