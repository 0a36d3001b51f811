// The requests of AMD's compilers for printf and Fortran output. The program is linked with flang's runtime.
#include "cases.h"
#include "client.h"
#include <omp.h>

#define LAUNCH(name)                                                                                                   \
    int on_host = 1;                                                                                                   \
    _Pragma("omp target map(from : on_host)") {                                                                        \
        IN_HOST_BUILD(name();)                                                                                         \
        on_host = omp_is_initial_device();                                                                             \
    }                                                                                                                  \
    CHECK(!on_host)

#if !defined(__NVPTX__) && !defined(__AMDGCN__)
enum { OLD_CALL = 'o' << 24 | 1, ALLOCATE_BUFFER, NEW_CALL = 'e' << 24 | 1 };
enum { FORTRAN_API = 1, PRINT_API, MPI_API };

// In `types`, i is an int, l a long, d a double and s a string. Returns the buffer's size.
static size_t pack_call(char *buffer, uint64_t id, const char *types, va_list values) {
    uint32_t count = strlen(types) + 1, *header = (uint32_t *)buffer, offset = (8 + 4 * count + 7) / 8 * 8 + 8;
    char strings[256], *strings_end = strings;
    memcpy(buffer + offset - 8, &id, 8);
    header[1] = count, header[2] = 64;
    for (uint32_t i = 1; i < count; i++) {
        char type = types[i - 1];
        uint32_t width = type == 'i' || type == 's' ? 4 : 8;
        union {
            double real;
            uint64_t word;
        } value;
        if (type == 'd')
            value.real = va_arg(values, double);
        else
            value.word = type == 'i' ? va_arg(values, int) : va_arg(values, long);
        if (type == 's') {
            char *start = strings_end;
            strings_end = stpcpy(start, (const char *)value.word) + 1;
            value.word = strings_end - start;
        }
        header[2 + i] = type == 's' ? 1 : 8 * width;
        offset = (offset + width - 1) / width * width;
        memcpy(buffer + offset, &value, width);
        offset += width;
    }
    header[0] = offset;
    memcpy(buffer + offset, strings, strings_end - strings);
    return offset + (strings_end - strings);
}

// `opcode` is that of a call, or ALLOCATE_BUFFER for a call through a buffer from the server.
static uint64_t call_function(uint32_t opcode, uint64_t api, uint64_t function, const char *types, ...) {
    _Alignas(8) char buffer[512];
    va_list values;
    va_start(values, types);
    size_t size = pack_call(buffer, opcode == NEW_CALL ? api << 48 | function << 32 : api << 32 | function, types, values);
    va_end(values);
    if (opcode == ALLOCATE_BUFFER)
        return call_server(OLD_CALL, (uint64_t)memcpy((void *)call_server(opcode, size, 0, 0), buffer, size), 0, 0);
    Port port = open_port(opcode, 1);
    send_spans(&port, &(ByteSpan){buffer, size});
    return finish_request(&port);
}

static void print_in_each_form(void) {
    uint32_t opcodes[] = {OLD_CALL, ALLOCATE_BUFFER, NEW_CALL};
    for (int i = 0; i < 3; i++)
        if (call_function(opcodes[i], PRINT_API, 1, "sisdls", "%d %s %.1f %lx %s\n", -i - 1, "a", 2.5, 1L << 32, "b") != 21)
            __builtin_trap();
    call_function(NEW_CALL, PRINT_API, 2, "lsi", 3L, "error %d\n", 4);
}

#define CALL_FORTRAN(thread, function, types, ...)                                                                     \
    call_function(NEW_CALL, FORTRAN_API, function, "iiii" types, thread, 2, 0, 1, __VA_ARGS__)

// Two threads' statements are interleaved. A string's last character is lost, as on the device.
static void print_from_fortran(void) {
    CALL_FORTRAN(0, 1, "isi", 6, "file.f90", 1);
    CALL_FORTRAN(1, 15, "sllisi", "(A,I3,F5.1", 11L, 0L, 6, "file.f90", 2);
    CALL_FORTRAN(1, 2, "lsl", 1L, "row", 4L);
    CALL_FORTRAN(0, 7, "ll", 1L, 1L << 40);
    CALL_FORTRAN(1, 3, "li", 1L, -7);
    CALL_FORTRAN(0, 12, "li", 1L, 1);
    CALL_FORTRAN(1, 8, "ld", 1L, 2.5);
    CALL_FORTRAN(1, 4, "l", 1L);
    CALL_FORTRAN(0, 4, "l", 1L);
}

static void call_mpi(void) { call_function(NEW_CALL, MPI_API, 1, "i", 0); }
#endif

CASE(c_output) { LAUNCH(print_in_each_form); }

CASE(fortran_output) { LAUNCH(print_from_fortran); }

CASE(unknown_api) { LAUNCH(call_mpi); }
