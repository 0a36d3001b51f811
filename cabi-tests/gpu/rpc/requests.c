// Kernels that make RPC requests. The test reads what the printing cases print.
#include "../simulator.h"
#include "cases.h"
#include "client.h"
#include <unistd.h>

#define SPARSE_LANE_MASK (0x8000000180000a53 >> (64 - WARP_SIZE))

// Runs the function `name` as a kernel. It returns the line of the check that failed, or 0.
#define LAUNCH(name, argument)                                                                                         \
    do {                                                                                                               \
        int failed_line = -1;                                                                                          \
        long value = (long)(argument);                                                                                 \
        _Pragma("omp target map(from : failed_line)") failed_line = CALL_IN_HOST_BUILD(name, value);                   \
        CHECK_EQ(failed_line, 0);                                                                                      \
    } while (0)
#define REQUIRE(condition)                                                                                             \
    if (!(condition))                                                                                                  \
    return __LINE__

#if !defined(__NVPTX__) && !defined(__AMDGCN__)
static int write_with_each_opcode(long unused) {
    REQUIRE(write_text(WRITE_STDOUT, 0, "write ") == 6 && write_text(WRITE_STDOUT, 0, "") == 0);
    REQUIRE(write_text(PUTS, 0, "puts") == 5);
    REQUIRE(write_text(WRITE_STDERR, 0, "error ") == 6);
    REQUIRE(print_one(PRINTF_STDERR, 0, make_print_request("%d\n", "i", -1)) == 3);
    PrintRequest mixed =
        make_print_request("%c %5.2f %s %*d %lx %s %.2s%%\n", "idpiippp", 'x', 2.5, "one", 4, 7, 1L << 40, NULL, "two");
    REQUIRE(print_one(PRINTF_STDOUT, 0, mixed) == 40);
    return 0;
}

// The lanes differ in their formats, and in the number and the lengths of their strings.
static int print_from_warp(long warp) {
    char dots[301] = "";
    memset(dots, '.', 300);
    for (int iteration = 0; iteration < 4; iteration++) {
        PrintRequest prints[WARP_SIZE];
        for (int lane = 0; lane < WARP_SIZE; lane++) {
            const char *text = dots + 300 - (53 + lane * 4 + iteration) % 130;
            prints[lane] = lane % 3 ? make_print_request("%ld %d %d %s%s\n", "piipp", warp, iteration, lane, text, "!")
                                    : make_print_request("%ld %d %d %.1f\n", "piid", warp, iteration, lane, lane / 2.0);
        }
        uint64_t lanes = iteration % 2 ? SPARSE_LANE_MASK : -1ul >> (64 - WARP_SIZE);
        print_lanes(PRINTF_STDOUT, 0, lanes, prints);
        for (int lane = 0; lane < WARP_SIZE; lane++)
            REQUIRE((prints[lane].result > 0) == (lanes >> lane & 1));
    }
    return 0;
}

static int print_from_threads(long threads) {
    int failed = 0;
#pragma omp parallel for num_threads(threads) reduction(| : failed)
    for (long warp = 0; warp < threads; warp++)
        failed |= print_from_warp(warp);
    return failed;
}

static uint64_t call_with_paths(uint32_t opcode, const char *first, const char *second) {
    Port port = open_port(opcode, 1);
    send_spans(&port, (ByteSpan[WARP_SIZE]){make_string_span(first)});
    if (opcode == RENAME)
        send_spans(&port, (ByteSpan[WARP_SIZE]){make_string_span(second)});
    if (opcode == FOPEN)
        send_words(&port, second[0] | second[1] << 8, 0, 0);
    return finish_request(&port);
}

static uint64_t read_bytes(uint32_t opcode, uint64_t file, char *bytes, uint64_t size) {
    Port port = open_port(opcode, 1);
    send_words(&port, size, file, 0);
    size = receive_span(&port, bytes);
    if (opcode == FREAD)
        return finish_request(&port) == size ? size : -1;
    close_port(&port);
    return size;
}

static int use_file(long unused) {
    char bytes[256];
    uint64_t file = call_with_paths(FOPEN, "first", "w+");
    REQUIRE(file && !call_with_paths(FOPEN, "absent", "r"));
    REQUIRE(write_text(WRITE_STREAM, file, "line\n") == 5);
    REQUIRE(print_one(PRINTF_STREAM, file, make_print_request("%0150d", "i", 42)) == 150);
    REQUIRE(call_server(FFLUSH, file, 0, 0) == 0 && call_server(FTELL, file, 0, 0) == 155 &&
            call_server(FSEEK, file, 1, SEEK_SET) == 0);
    REQUIRE(call_server(UNGETC, 'w', file, 0) == 'w');
    REQUIRE(read_bytes(FGETS, file, bytes, sizeof bytes) == 6 && strcmp(bytes, "wine\n") == 0);
    REQUIRE(read_bytes(FREAD, file, bytes, sizeof bytes) == 150 && memcmp(bytes + 147, "042", 3) == 0);
    REQUIRE(call_server(FEOF, file, 0, 0) && !call_server(FERROR, file, 0, 0) &&
            read_bytes(FGETS, file, bytes, 9) == 0);
    call_server(CLEARERR, file, 0, 0);
    REQUIRE(!call_server(FEOF, file, 0, 0) && call_server(FCLOSE, file, 0, 0) == 0);
    // The number 1 is standard input, which is empty and cannot be written.
    REQUIRE(read_bytes(FREAD, 1, bytes, 1) == 0 && print_one(PRINTF_STREAM, 1, make_print_request("x", "")) == -1);
    REQUIRE(call_with_paths(RENAME, "first", "second") == 0 && (int)call_with_paths(REMOVE, "first", 0) == -1);
    REQUIRE(call_with_paths(REMOVE, "second", 0) == 0 && call_with_paths(SYSTEM, "exit 3", 0) == 3 << 8);
    return 0;
}

static int free_block(long address) {
    Port port = open_port(FREE, 1);
    send_words(&port, address, 0, 0);
    close_port(&port);
    return 0;
}

// The total allocated size far exceeds the heap size. A free through the driver would wait for this kernel.
static int allocate_and_free(long unused) {
    for (int iteration = 0; iteration < 40; iteration++) {
        char *blocks[WARP_SIZE];
        Port port = open_port(MALLOC, SPARSE_LANE_MASK);
        FOR_EACH_LANE(&port) get_packet(&port, lane)[0] = 100000 + lane;
        release_buffer(&port);
        receive_packet(&port);
        FOR_EACH_LANE(&port) {
            REQUIRE((blocks[lane] = (char *)get_packet(&port, lane)[0]) && (uintptr_t)blocks[lane] % 16 == 0);
            memset(blocks[lane], lane, 100000 + lane);
        }
        close_port(&port);
        port = open_port(FREE, SPARSE_LANE_MASK);
        FOR_EACH_LANE(&port) {
            REQUIRE(blocks[lane][0] == lane && blocks[lane][99999 + lane] == lane);
            get_packet(&port, lane)[0] = (uintptr_t)blocks[lane];
        }
        release_buffer(&port);
        close_port(&port);
    }
    uint64_t slab = call_server(MALLOC, 2 << 20, 0, 0);
    REQUIRE(slab && slab % (2 << 20) == 0);
    REQUIRE(!call_server(MALLOC, 1ul << 40, 0, 0) && !call_server(MALLOC, -1, 0, 0));
    return free_block(slab) | free_block(0);
}

static int allocate_large_block(long expects_success) {
    return (call_server(MALLOC, 40 << 20, 0, 0) != 0) != expects_success;
}

static int free_invalid_address(long address) { return free_block(address) || write_text(PUTS, 0, "resume") != 7; }

static int call_host(long function) {
    for (int offload = 0; offload <= (PROTOCOL > 19); offload++) {
        Port port = open_port(offload ? 'o' << 24 : HOST_CALL, 1);
        send_spans(&port, (ByteSpan[WARP_SIZE]){make_string_span("1234")});
        send_words(&port, function, 0, 0);
        REQUIRE(finish_request(&port) == 1234);
    }
    return 0;
}

static int print_and_terminate(long opcode) {
    write_text(PUTS, 0, "final output");
    terminate_program(opcode, 7);
    return 0;
}

static int send_request(long opcode) { return call_server(opcode, 0, 0, 0); }

static int fault_in_a_request(long unused) {
    Port port = open_port(PRINTF_STDOUT, 1);
    send_spans(&port, (ByteSpan[WARP_SIZE]){make_string_span("%d")});
    __builtin_trap();
}

#if PROTOCOL == 23
enum { SUM = 1, NO_REPLY, FAIL };
static int callback_count;

static unsigned count_callback(void *port, unsigned width) {
    callback_count++;
    return 0x1001;
}

static unsigned handle_request(void *opaque, unsigned width) {
    Port *port = opaque;
    uint32_t opcode = port->process->headers[port->index].opcode;
    if (opcode > FAIL)
        return 0x1001;
    if (opcode == FAIL || width != WARP_SIZE || port->width != WARP_SIZE)
        return 0x1000;
    uint64_t first[WARP_SIZE];
    receive_packet(port);
    if (opcode == SUM) {
        FOR_EACH_LANE(port) first[lane] = get_packet(port, lane)[0];
        receive_packet(port);
        FOR_EACH_LANE(port) get_packet(port, lane)[0] += first[lane] + lane;
        release_buffer(port);
    }
    return 0;
}

static int use_callbacks(long unused) {
    Port port = open_port(SUM, SPARSE_LANE_MASK);
    send_words(&port, 100, 0, 0);
    send_words(&port, 20, 0, 0);
    receive_packet(&port);
    FOR_EACH_LANE(&port) REQUIRE(get_packet(&port, lane)[0] == 120 + lane);
    close_port(&port);
    // The callback retains ownership of the buffer, so this returns only if the server releases it.
    call_server(NO_REPLY, 0, 0, 0);
    return write_text(PUTS, 0, "passed on") != 10;
}
#endif
#endif

CASE(stream_writes) {
    printf("host before\n");
    LAUNCH(write_with_each_opcode, 0);
}

CASE(concurrent_warps) { LAUNCH(print_from_threads, 4); }

CASE(deferred_warps) {
    int failed[4], done = 0;
    for (long warp = 0; warp < 4; warp++) {
#pragma omp target nowait map(from : failed[warp : 1])
        failed[warp] = CALL_IN_HOST_BUILD(print_from_warp, warp);
    }
#pragma omp taskwait
    for (int warp = 0; warp < 4; warp++)
        done += failed[warp] == 0;
    CHECK_EQ(done, 4);
}

CASE(file_operations) {
    CHECK_EQ(chdir(getenv("DIRECTORY")), 0);
    LAUNCH(use_file, 0);
}

CASE(heap_reuse) {
    LAUNCH(allocate_and_free, 0);
    long allocations = count_device_allocations();
    LAUNCH(allocate_and_free, 0);
    // The 1 TiB request is passed to HIP again, with and without headroom.
    CHECK(count_device_allocations() - allocations <= (WARP_SIZE == 64 ? 2 : 0));
    CHECK_EQ(SIM(count_calls)("cuMemFree_v2") + SIM(count_calls)("hipFree"), 0);
}

CASE(large_block) { LAUNCH(allocate_large_block, WARP_SIZE == 64 || getenv("LIBOMPTARGET_HEAP_SIZE")); }

CASE(bad_free) {
    LAUNCH(free_invalid_address, 0x1230);
    LAUNCH(free_invalid_address, 0);
    LAUNCH(free_invalid_address, 0);
}

CASE(host_call) { LAUNCH(call_host, dlsym(RTLD_DEFAULT, "atol")); }

CASE(exit_request) { LAUNCH(print_and_terminate, IN_HOST_BUILD(EXIT +) 0); }

CASE(abort_request) { LAUNCH(print_and_terminate, IN_HOST_BUILD(ABORT +) 0); }

CASE(unknown_request) { LAUNCH(send_request, IN_HOST_BUILD(NOOP +) 200); }

CASE(faults) { LAUNCH(fault_in_a_request, 0); }

CASE(no_request) { LAUNCH(labs, 0); }

#if PROTOCOL == 23 && !defined(__NVPTX__) && !defined(__AMDGCN__)
static void add_callbacks(void) {
    void (*register_callback)(unsigned (*)(void *, unsigned)) = dlsym(RTLD_DEFAULT, "__tgt_register_rpc_callback");
    register_callback(count_callback);
    register_callback(count_callback);
    register_callback(handle_request);
}
#else
#define add_callbacks()
#endif

#if PROTOCOL == 23
CASE(callbacks) {
    add_callbacks();
    LAUNCH(use_callbacks, 0);
    IN_HOST_BUILD(CHECK_EQ(callback_count, 3);)
}

CASE(failing_callback) {
    add_callbacks();
    LAUNCH(send_request, IN_HOST_BUILD(FAIL +) 0);
}
#endif
