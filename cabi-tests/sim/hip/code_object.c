// Reads an AMD code object's target from its flags, and its kernels from the MessagePack note.
#include "driver.h"
#include <stdlib.h>
#include <string.h>

enum { NOTE_METADATA = 32, XNACK_SHIFT = 8, SRAMECC_SHIFT = 10, FEATURE_OFF = 2, FEATURE_ON = 3 };

static const struct {
    const char *name;
    unsigned number, generic_number;
} PROCESSORS[] = {{"gfx906", 0x2f, 0x51}, {"gfx908", 0x30, 0},     {"gfx90a", 0x3f, 0},    {"gfx942", 0x4c, 0x5f},
                  {"gfx950", 0x4f, 0x5f}, {"gfx1030", 0x36, 0x53}, {"gfx1100", 0x41, 0x54}};

static bool is_feature_compatible(unsigned setting, const char *enabled_suffix) {
    return setting < FEATURE_OFF || (setting == FEATURE_ON) == (strstr(get_target_id(), enabled_suffix) != NULL);
}

static bool is_device_compatible(unsigned flags) {
    size_t length = strcspn(get_target_id(), ":");
    for (size_t i = 0; i < ARRAY_LENGTH(PROCESSORS); i++)
        if (strlen(PROCESSORS[i].name) == length && strncmp(PROCESSORS[i].name, get_target_id(), length) == 0)
            return (PROCESSORS[i].number == (flags & 0xff) || PROCESSORS[i].generic_number == (flags & 0xff)) &&
                   is_feature_compatible(flags >> XNACK_SHIFT & 3, "xnack+") &&
                   is_feature_compatible(flags >> SRAMECC_SHIFT & 3, "sramecc+");
    return false;
}

// `number` is the value, the length of the text, or the count of elements or pairs that follow.
typedef struct {
    enum { NUMBER, TEXT, ARRAY, MAP } type;
    uint64_t number;
    const char *text;
} Value;

static uint64_t read_big_endian(const uint8_t **cursor, int size) {
    uint64_t number = 0;
    while (size--)
        number = number << 8 | *(*cursor)++;
    return number;
}

static Value read_value(const uint8_t **cursor) {
    uint8_t tag = *(*cursor)++;
    if (tag < 0x80 || tag == 0xc2 || tag == 0xc3)
        return (Value){NUMBER, tag < 0x80 ? tag : tag & 1, NULL};
    if (tag < 0xa0)
        return (Value){tag < 0x90 ? MAP : ARRAY, tag & 0xf, NULL};
    if (tag >= 0xcc && tag <= 0xcf)
        return (Value){NUMBER, read_big_endian(cursor, 1 << (tag - 0xcc)), NULL};
    if (tag >= 0xdc && tag <= 0xdf)
        return (Value){tag < 0xde ? ARRAY : MAP, read_big_endian(cursor, 2 << (tag & 1)), NULL};
    if (tag >= 0xc0 && (tag < 0xd9 || tag > 0xdb))
        report_misuse("MessagePack tag %#x is not simulated", tag);
    size_t length = tag < 0xc0 ? tag & 0x1f : read_big_endian(cursor, 1 << (tag - 0xd9));
    *cursor += length;
    return (Value){TEXT, length, (const char *)*cursor - length};
}

static void skip_value(const uint8_t **cursor) {
    Value value = read_value(cursor);
    for (uint64_t remaining = value.type == MAP     ? 2 * value.number
                              : value.type == ARRAY ? value.number
                                                    : 0;
         remaining; remaining--)
        skip_value(cursor);
}

static bool starts_with(Value value, const char *prefix) {
    return value.type == TEXT && value.number >= strlen(prefix) && memcmp(value.text, prefix, strlen(prefix)) == 0;
}

// Returns the start of the value of `key` in the map at `cursor`, or null.
static const uint8_t *find_key(const uint8_t *cursor, const char *key) {
    for (uint64_t pairs = read_value(&cursor).number; pairs; pairs--, skip_value(&cursor)) {
        Value found = read_value(&cursor);
        if (found.number == strlen(key) && starts_with(found, key))
            return cursor;
    }
    return NULL;
}

static Value read_field(const uint8_t *map, const char *key) {
    const uint8_t *cursor = find_key(map, key);
    return cursor ? read_value(&cursor) : (Value){0};
}

static void read_kernel(const uint8_t *map, Image *image) {
    Value name = read_field(map, ".name");
    Kernel *kernel = image_add_kernel(image, name.text, name.number);
    Value kernel_kind = read_field(map, ".kind");
    kernel->is_run_by_loader = starts_with(kernel_kind, "init") || starts_with(kernel_kind, "fini");
    kernel->max_threads = read_field(map, ".max_flat_workgroup_size").number;
    kernel->max_dynamic_shared = (64 << 10) - read_field(map, ".group_segment_fixed_size").number;
    const uint8_t *argument = find_key(map, ".args");
    for (uint64_t remaining = argument ? read_value(&argument).number : 0; remaining;
         remaining--, skip_value(&argument)) {
        Value kind = read_field(argument, ".value_kind");
        kernel->needs_hostcall |= starts_with(kind, "hidden_hostcall_buffer");
        if (!starts_with(kind, "hidden_"))
            image_set_parameter(kernel, kernel->parameter_count, read_field(argument, ".offset").number,
                                read_field(argument, ".size").number);
    }
}

static void read_notes(const uint8_t *cursor, const uint8_t *end, Image *image) {
    while (cursor < end) {
        const Elf64_Nhdr *note = (const Elf64_Nhdr *)cursor;
        const uint8_t *contents = cursor + sizeof *note + (note->n_namesz + 3) / 4 * 4;
        const uint8_t *kernel = note->n_type == NOTE_METADATA ? find_key(contents, "amdhsa.kernels") : NULL;
        for (uint64_t remaining = kernel ? read_value(&kernel).number : 0; remaining; remaining--, skip_value(&kernel))
            read_kernel(kernel, image);
        cursor = contents + (note->n_descsz + 3) / 4 * 4;
    }
}

Status read_code_object(const void *elf, Image *image) {
    if (!elf_has_machine(elf, EM_AMDGPU))
        return INVALID_IMAGE;
    if (!is_device_compatible(((const Elf64_Ehdr *)elf)->e_flags))
        return WRONG_ARCHITECTURE;
    log_line("  image machine=%#x", ((const Elf64_Ehdr *)elf)->e_flags & 0xff);
    const Elf64_Shdr *section;
    for (size_t i = 0; (section = elf_get_section(elf, i)); i++) {
        const uint8_t *notes = (const uint8_t *)elf + section->sh_offset;
        if (section->sh_type == SHT_NOTE)
            read_notes(notes, notes + section->sh_size, image);
    }
    image_add_elf_symbols(image, elf);
    // The loader treats a kernel descriptor as a kernel, and cannot resolve it as a variable.
    for (Symbol *symbol = image->symbols; symbol < image->symbols + image->symbol_count; symbol++)
        if (strcmp(strrchr(symbol->name, '.') ?: "", ".kd") == 0)
            symbol->exported = false;
    return OK;
}
