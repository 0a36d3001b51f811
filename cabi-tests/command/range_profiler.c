// Prints the ranges that it gets: as an NVTX injection library, or when preloaded as a ROCTx library.
#include <stddef.h>
#include <stdio.h>

enum { CALLBACKS_TABLE_ID = 1, CORE_MODULE = 1, RANGE_PUSH_A = 9, RANGE_POP = 11 };

typedef struct {
    size_t struct_size;
    int (*get_module_table)(int module, void ****table, unsigned *size);
} CallbacksTable;

static int depth;

int roctxRangePushA(const char *message) {
    printf("push %d %s\n", depth, message);
    return depth++;
}

int roctxRangePop(void) {
    printf("pop %d\n", --depth);
    return depth;
}

int InitializeInjectionNvtx2(const void *(*get_export_table)(unsigned id)) {
    const CallbacksTable *callbacks = get_export_table(CALLBACKS_TABLE_ID);
    void ***table;
    unsigned size;
    if (callbacks->struct_size < sizeof *callbacks || !callbacks->get_module_table(CORE_MODULE, &table, &size) ||
        size <= RANGE_POP)
        return 0;
    *table[RANGE_PUSH_A] = roctxRangePushA;
    *table[RANGE_POP] = roctxRangePop;
    return 1;
}
