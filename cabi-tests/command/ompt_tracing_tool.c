// An OMPT tool that prints `target_map` callbacks and device trace records. With TOOL_EMI set it uses the EMI forms.
#include <omp-tools.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (void)(printf("violated: %s\n", #condition), _Exit(1)))

static ompt_get_record_ompt_t get_record;
static ompt_advance_buffer_cursor_t advance_cursor;
static ompt_get_device_time_t get_device_time;
static ompt_device_t *devices[16];
static ompt_device_time_t last_time;
static ompt_id_t open_region, last_id;
static int open_buffer_count;

// Room for two records, so that buffers fill up.
static void on_buffer_request(int device, ompt_buffer_t **buffer, size_t *bytes) {
    *buffer = malloc(*bytes = 2 * sizeof(ompt_record_ompt_t) + 8);
    open_buffer_count++;
}

static void print_record(const ompt_record_ompt_t *record, int device) {
    ompt_device_time_t end_time = record->time;
    switch (record->type) {
    case ompt_callback_target:
    case ompt_callback_target_emi:
        REQUIRE(record->record.target.device_num == device && record->target_id != 0);
        printf("record %d: target %d, endpoint %d\n", device, record->record.target.kind, record->record.target.endpoint);
        break;
    case ompt_callback_target_data_op:
    case ompt_callback_target_data_op_emi:
        end_time = record->record.target_data_op.end_time;
        printf("record %d: operation %d, %zu bytes\n", device, record->record.target_data_op.optype,
               record->record.target_data_op.bytes);
        break;
    default:
        end_time = record->record.target_kernel.end_time;
        REQUIRE(record->record.target_kernel.host_op_id != 0 && end_time > record->time && record->time >= last_time);
        printf("record %d: kernel, %u teams\n", device, record->record.target_kernel.granted_num_teams);
        last_time = end_time;
    }
    REQUIRE((record->type >= ompt_callback_target_emi) == !!getenv("TOOL_EMI"));
    REQUIRE(record->time <= end_time && end_time <= get_device_time(devices[device]));
}

static void on_buffer_complete(int device, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t cursor, int owned) {
    REQUIRE(owned && bytes % sizeof(ompt_record_ompt_t) == 0);
    do
        print_record(get_record(buffer, cursor), device);
    while (advance_cursor(NULL, buffer, bytes, cursor, &cursor));
    free(buffer);
    open_buffer_count--;
}

static void on_device_initialize(int device, const char *type, ompt_device_t *handle, ompt_function_lookup_t lookup,
                                 const char *documentation) {
    devices[device] = handle;
    get_record = (ompt_get_record_ompt_t)lookup("ompt_get_record_ompt");
    advance_cursor = (ompt_advance_buffer_cursor_t)lookup("ompt_advance_buffer_cursor");
    get_device_time = (ompt_get_device_time_t)lookup("ompt_get_device_time");
    ompt_set_trace_ompt_t set_trace = (ompt_set_trace_ompt_t)lookup("ompt_set_trace_ompt");
    REQUIRE(set_trace(handle, 1, ompt_callback_mutex_acquire) == ompt_set_never);
    if (getenv("TOOL_EMI"))
        for (unsigned type = ompt_callback_target_emi; type <= ompt_callback_target_submit_emi; type++)
            REQUIRE(set_trace(handle, 1, type) == ompt_set_always);
    else
        REQUIRE(set_trace(handle, 1, 0) == ompt_set_always);
    REQUIRE(((ompt_start_trace_t)lookup("ompt_start_trace"))(handle, on_buffer_request, on_buffer_complete));
    if (getenv("TOOL_PAUSES_DEVICE_0") && device == 0)
        REQUIRE(((ompt_pause_trace_t)lookup("ompt_pause_trace"))(handle, 1));
}

static void on_map(ompt_id_t region, unsigned count, void **host, void **device, size_t *bytes, unsigned *flags,
                   const void *code) {
    REQUIRE(region != 0 && code);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(host[i] && device[i] && host[i] != device[i]);
        printf("map %zu bytes, flags %#x\n", bytes[i], flags[i]);
    }
}

static void on_map_emi(ompt_data_t *region, unsigned count, void **host, void **device, size_t *bytes, unsigned *flags,
                       const void *code) {
    REQUIRE(region->value == open_region);
    on_map(region->value, count, host, device, bytes, flags, code);
}

static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task,
                          ompt_data_t *target_task, ompt_data_t *region, const void *code) {
    if (endpoint == ompt_scope_begin)
        open_region = region->value = ++last_id;
}

static int initialize_tool(ompt_function_lookup_t lookup, int initial_device, ompt_data_t *data) {
    ompt_set_callback_t set_callback = (ompt_set_callback_t)lookup("ompt_set_callback");
    set_callback(ompt_callback_device_initialize, (ompt_callback_t)on_device_initialize);
    if (getenv("TOOL_EMI")) {
        set_callback(ompt_callback_target_emi, (ompt_callback_t)on_target_emi);
        set_callback(ompt_callback_target_map_emi, (ompt_callback_t)on_map_emi);
    } else {
        // libomp stores this callback, although it returns ompt_set_never.
        REQUIRE(set_callback(ompt_callback_target_map, (ompt_callback_t)on_map) >= ompt_set_never);
    }
    return 1;
}

static void finalize_tool(ompt_data_t *data) { REQUIRE(open_buffer_count == 0); }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
    static ompt_start_tool_result_t result = {initialize_tool, finalize_tool, {0}};
    return &result;
}
