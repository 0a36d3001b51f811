// An OMPT tool that prints the device and target callbacks. With TOOL_EMI set it registers their EMI forms.
#include <omp-tools.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (void)(printf("violated: %s\n", #condition), exit(1)))

static const char *const endpoints[] = {"", "begin", "end"};
static const char *const operations[] = {"", "alloc", "to", "from", "delete", "associate", "disassociate"};
static _Thread_local ompt_id_t open_region, open_operation;
static ompt_id_t last_id;
static uint64_t last_module;

static ompt_id_t allocate_id(void) { return __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED); }

static void on_device_initialize(int device, const char *type, ompt_device_t *handle, ompt_function_lookup_t lookup,
                                 const char *documentation) {
    REQUIRE(type && handle);
    printf("device %d initialize\n", device);
}

static void on_device_finalize(int device) { printf("device %d finalize\n", device); }

static void on_device_load(int device, const char *file, int64_t offset, void *vma, size_t bytes, void *host,
                           void *device_address, uint64_t module) {
    printf("device %d load %.3s %zu\n", device, (const char *)host + 1, bytes);
    last_module = module;
}

static void on_device_unload(int device, uint64_t module) {
    REQUIRE(module == last_module);
    printf("device %d unload\n", device);
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task, ompt_id_t id,
                      const void *code) {
    REQUIRE(task && (endpoint == ompt_scope_begin || id == open_region));
    open_region = endpoint == ompt_scope_begin ? id : 0;
    // The offset in a page is the same in every run.
    printf("target %d %s on %d at %#lx\n", kind, endpoints[endpoint], device, (unsigned long)code % 4096);
}

static void print_operation(const char *endpoint, ompt_target_data_op_t kind, void *source, int from, int to,
                            size_t bytes) {
    int value = kind == ompt_target_data_transfer_to_device ? *(int *)source : 0;
    printf("  %s%s%s %zu bytes, %d to %d, first %d\n", operations[kind], *endpoint ? " " : "", endpoint, bytes, from,
           to, value);
}

static void on_data_op(ompt_id_t region, ompt_id_t id, ompt_target_data_op_t kind, void *source, int from,
                       void *destination, int to, size_t bytes, const void *code) {
    REQUIRE(region == open_region && id != 0);
    print_operation("", kind, source, from, to, bytes);
}

static void on_submit(ompt_id_t region, ompt_id_t id, unsigned teams) {
    REQUIRE(region == open_region && id != 0);
    printf("  submit %u teams\n", teams);
}

static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task,
                          ompt_data_t *target_task, ompt_data_t *region, const void *code) {
    if (endpoint == ompt_scope_begin)
        region->value = allocate_id();
    on_target(kind, endpoint, device, task, region->value, code);
}

static void check_endpoint_pairing(ompt_scope_endpoint_t endpoint, ompt_data_t *region, ompt_id_t *id) {
    REQUIRE(region->value == open_region);
    REQUIRE(endpoint == ompt_scope_begin ? open_operation == 0 : open_operation == *id);
    open_operation = endpoint == ompt_scope_begin ? (*id = allocate_id()) : 0;
}

static void on_data_op_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task, ompt_data_t *region, ompt_id_t *id,
                           ompt_target_data_op_t kind, void *source, int from, void *destination, int to, size_t bytes,
                           const void *code) {
    check_endpoint_pairing(endpoint, region, id);
    REQUIRE(endpoint == ompt_scope_begin || kind != ompt_target_data_alloc || destination);
    print_operation(endpoints[endpoint], kind, source, from, to, bytes);
}

static void on_submit_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *region, ompt_id_t *id, unsigned teams) {
    check_endpoint_pairing(endpoint, region, id);
    printf("  submit %s %u teams\n", endpoints[endpoint], teams);
}

static int initialize_tool(ompt_function_lookup_t lookup, int initial_device, ompt_data_t *data) {
    ompt_set_callback_t set_callback = (ompt_set_callback_t)lookup("ompt_set_callback");
#define REGISTER(event, callback)                                                                                      \
    REQUIRE(set_callback(ompt_callback_##event, (ompt_callback_t)callback) == ompt_set_always)
    REGISTER(device_initialize, on_device_initialize);
    REGISTER(device_finalize, on_device_finalize);
    REGISTER(device_load, on_device_load);
    // libomp stores this callback, although it returns ompt_set_never.
    set_callback(ompt_callback_device_unload, (ompt_callback_t)on_device_unload);
    if (getenv("TOOL_EMI")) {
        REGISTER(target_emi, on_target_emi);
        REGISTER(target_data_op_emi, on_data_op_emi);
        REGISTER(target_submit_emi, on_submit_emi);
    } else {
        REGISTER(target, on_target);
        REGISTER(target_data_op, on_data_op);
        REGISTER(target_submit, on_submit);
    }
    return 1;
}

static void finalize_tool(ompt_data_t *data) { puts("tool finalize"); }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
    static ompt_start_tool_result_t result = {initialize_tool, finalize_tool, {0}};
    return &result;
}
