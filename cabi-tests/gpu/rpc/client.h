// A client of LLVM's device RPC. One thread emulates a whole warp, so each array has one element per lane. PROTOCOL is
// 19, 20 or 23, or one of the unsupported versions 18 and 99. WARP_SIZE is the number of lanes.
#pragma once

#include <stdint.h>

typedef uint64_t Packet[8];

typedef struct {
    uint64_t lanes;
#if PROTOCOL == 19
    uint16_t opcode, padding;
#else
    uint32_t opcode;
#endif
} Header;

typedef struct {
    uint32_t ports;
#if PROTOCOL >= 23
    uint64_t **doorbell;
#endif
    uint32_t *inbox, *outbox;
    Header *headers;
    Packet *packets;
    uint32_t locks[PROTOCOL == 99 ? 7 : PROTOCOL == 23 ? 512 : 128];
} Process;

#pragma omp begin declare target
#if PROTOCOL == 18
Process _ZN18__llvm_libc_18_1_83rpc6clientE;
Process *__llvm_libc_rpc_client = &_ZN18__llvm_libc_18_1_83rpc6clientE;
#define client _ZN18__llvm_libc_18_1_83rpc6clientE
#elif PROTOCOL == 19
Process client;
Process *__llvm_libc_rpc_client = &client;
#else
Process __llvm_rpc_client;
#define client __llvm_rpc_client
#endif
#pragma omp end declare target

// Only the host build runs, so the GPU image needs only the symbols above.
#if defined(__NVPTX__) || defined(__AMDGCN__)
#define IN_HOST_BUILD(...)
#define CALL_IN_HOST_BUILD(function, argument) (argument)
#else
#define IN_HOST_BUILD(...) __VA_ARGS__
#define CALL_IN_HOST_BUILD(function, argument) function(argument)

#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    NOOP = PROTOCOL == 19 ? 0 : 'c' << 24,
    EXIT, WRITE_STDOUT, WRITE_STDERR, WRITE_STREAM, PUTS, FREAD, FGETS, FOPEN, FCLOSE, MALLOC, FREE, HOST_CALL, ABORT,
    FEOF, FERROR, CLEARERR, FSEEK, FTELL, FFLUSH, UNGETC, PRINTF_STDOUT, PRINTF_STDERR, PRINTF_STREAM,
    PACKED_PRINTF_STDOUT, PACKED_PRINTF_STDERR, PACKED_PRINTF_STREAM, REMOVE, RENAME, SYSTEM,
};

// AMD's kernels pack their arguments.
enum { PACKED = WARP_SIZE == 64, PRINTF_SHIFT = PACKED ? PACKED_PRINTF_STDOUT - PRINTF_STDOUT : 0 };

// This is also the layout of the port that a callback is given.
typedef struct {
    Process *process;
    uint64_t lane_mask;
    uint32_t width, index, outbox;
    bool consumed, owns_buffer;
} Port;

typedef struct {
    const void *start;
    uint64_t size;
} ByteSpan;

#define FOR_EACH_LANE(port)                                                                                            \
    for (unsigned lane = 0; lane < (port)->width; lane++)                                                              \
        if ((port)->process->headers[(port)->index].lanes >> lane & 1)

static inline uint64_t *get_packet(const Port *port, unsigned lane) {
    return port->process->packets[port->index * port->width + lane];
}

static inline void acquire_buffer(Port *port) {
    bool is_server = port->process != &client;
    uint32_t *inbox = &port->process->inbox[port->index];
    while (!port->owns_buffer && (__atomic_load_n(inbox, __ATOMIC_ACQUIRE) != port->outbox) != is_server)
        sched_yield();
    port->owns_buffer = true;
}

static inline void release_buffer(Port *port) {
    __atomic_store_n(&port->process->outbox[port->index], port->outbox ^= 1, __ATOMIC_RELEASE);
    port->owns_buffer = port->consumed = false;
}

static inline void receive_packet(Port *port) {
    if (port->consumed)
        release_buffer(port);
    acquire_buffer(port);
    port->consumed = true;
}

static inline void close_port(Port *port) {
    __atomic_fetch_and(&client.locks[port->index / 32], ~(1u << port->index % 32), __ATOMIC_RELEASE);
}

// Successive requests start their search at widely spaced port indexes, including the last.
static inline Port open_port(uint32_t opcode, uint64_t lanes) {
    static uint32_t requests;
#if PROTOCOL == 23
    if (*client.doorbell)
        __builtin_trap();
#endif
    uint32_t index = client.ports - 1 + 1021 * __atomic_fetch_add(&requests, 1, __ATOMIC_RELAXED);
    for (;; index++) {
        Port port = {&client, lanes, WARP_SIZE, index % (client.ports ?: 1), 0, false, true};
        uint32_t bit = 1u << port.index % 32;
        if (__atomic_fetch_or(&client.locks[port.index / 32], bit, __ATOMIC_ACQUIRE) & bit)
            continue;
        port.outbox = client.outbox[port.index];
        if (__atomic_load_n(&client.inbox[port.index], __ATOMIC_ACQUIRE) == port.outbox) {
            memset(&client.headers[port.index], 0xEE, sizeof(Header));
            client.headers[port.index].lanes = lanes;
            client.headers[port.index].opcode = opcode;
            return port;
        }
        close_port(&port);
    }
}

static inline void send_words(Port *port, uint64_t first, uint64_t second, uint64_t third) {
    acquire_buffer(port);
    FOR_EACH_LANE(port) memcpy(get_packet(port, lane), (uint64_t[]){first, second, third}, 24);
    release_buffer(port);
}

// Each span is sent as its size followed by its bytes.
static inline void send_spans(Port *port, const ByteSpan spans[]) {
    for (uint64_t offset = 0, max_size = 1; offset < max_size; offset += sizeof(Packet)) {
        acquire_buffer(port);
        FOR_EACH_LANE(port) {
            max_size = spans[lane].size + 8 > max_size ? spans[lane].size + 8 : max_size;
            for (uint64_t position = offset; position < offset + sizeof(Packet) && position < spans[lane].size + 8;
                 position++)
                ((char *)get_packet(port, lane))[position - offset] =
                    position < 8 ? spans[lane].size >> 8 * position : ((const char *)spans[lane].start)[position - 8];
        }
        release_buffer(port);
    }
}

static inline ByteSpan make_string_span(const char *text) { return (ByteSpan){text, text ? strlen(text) + 1 : 0}; }

// The functions from here to print_lanes use only the first lane.
static inline uint64_t receive_span(Port *port, char *bytes) {
    receive_packet(port);
    uint64_t size = get_packet(port, 0)[0];
    for (uint64_t position = 8; position < size + 8; position++) {
        if (position % sizeof(Packet) == 0)
            receive_packet(port);
        bytes[position - 8] = ((char *)get_packet(port, 0))[position % sizeof(Packet)];
    }
    return size;
}

static inline uint64_t finish_request(Port *port) {
    receive_packet(port);
    uint64_t result = get_packet(port, 0)[0];
    close_port(port);
    return result;
}

static inline uint64_t call_server(uint32_t opcode, uint64_t first, uint64_t second, uint64_t third) {
    Port port = open_port(opcode, 1);
    send_words(&port, first, second, third);
    return finish_request(&port);
}

static inline uint64_t write_text(uint32_t opcode, uint64_t stream, const char *text) {
    Port port = open_port(opcode, 1);
    if (opcode == WRITE_STREAM)
        send_words(&port, stream, 0, 0);
    send_spans(&port, (ByteSpan[WARP_SIZE]){{text, strlen(text)}});
    return finish_request(&port);
}

static inline void terminate_program(uint32_t opcode, int status) {
    Port port = open_port(opcode, 1);
    send_words(&port, 0, 0, 0);
    receive_packet(&port);
    send_words(&port, status, 0, 0);
    close_port(&port);
}

typedef struct {
    const char *format;
    char arguments[128];
    uint64_t size;
    int result;
} PrintRequest;

// `types` has a letter for each argument: i for int, d for double, p for a pointer or a long.
static inline PrintRequest make_print_request(const char *format, const char *types, ...) {
    PrintRequest print = {format};
    va_list list;
    va_start(list, types);
    for (; *types; types++) {
        union { int i; double d; void *p; } value;
        unsigned size = *types == 'i' ? 4 : 8;
        if (*types == 'i')
            value.i = va_arg(list, int);
        else if (*types == 'd')
            value.d = va_arg(list, double);
        else
            value.p = va_arg(list, void *);
        print.size += PACKED ? 0 : print.size % size;
        memcpy(print.arguments + print.size, &value, size);
        print.size += size;
    }
    va_end(list);
    return print;
}

static inline void print_lanes(uint32_t opcode, uint64_t stream, uint64_t lanes, PrintRequest prints[]) {
    Port port = open_port(opcode + PRINTF_SHIFT, lanes);
    ByteSpan spans[WARP_SIZE];
    if (opcode == PRINTF_STREAM)
        send_words(&port, stream, 0, 0);
    FOR_EACH_LANE(&port) spans[lane] = make_string_span(prints[lane].format);
    send_spans(&port, spans);
    receive_packet(&port);
    FOR_EACH_LANE(&port) {
        if (get_packet(&port, lane)[0] != prints[lane].size)
            __builtin_trap();
        spans[lane] = (ByteSpan){prints[lane].arguments, prints[lane].size};
    }
    for (bool has_pending_strings = true; has_pending_strings;) {
        send_spans(&port, spans);
        receive_packet(&port);
        has_pending_strings = false;
        FOR_EACH_LANE(&port) {
            prints[lane].result = get_packet(&port, lane)[0];
            spans[lane] = make_string_span((const char *)get_packet(&port, lane)[1]);
            has_pending_strings |= spans[lane].size > 0;
        }
    }
    close_port(&port);
}

static inline int print_one(uint32_t opcode, uint64_t stream, PrintRequest print) {
    PrintRequest prints[WARP_SIZE] = {print};
    print_lanes(opcode, stream, 1, prints);
    return prints[0].result;
}
#endif
