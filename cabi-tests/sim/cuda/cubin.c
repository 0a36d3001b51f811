// Reads a cubin's kernels from its `.nv.info.<kernel>` sections.
#include "driver.h"
#include <string.h>

enum { STO_ENTRY = 0x10, FORMAT_SIZED = 4, ATTRIBUTE_MAX_THREADS = 0x05, ATTRIBUTE_PARAMETER = 0x17 };
enum { ATTRIBUTE_LARGE_PARAMETER = 0x45 }; // once the parameters exceed 4 KiB

// `value` is the payload length only for FORMAT_SIZED.
typedef struct {
    uint8_t format, attribute;
    uint16_t value;
    uint32_t words[];
} Record;

static void read_records(Kernel *kernel, const char *cursor, const char *end) {
    while (cursor < end) {
        const Record *record = (const Record *)cursor;
        const uint32_t *words = record->words;
        if (record->attribute == ATTRIBUTE_MAX_THREADS && words[0] * words[1] * words[2] < kernel->max_threads)
            kernel->max_threads = words[0] * words[1] * words[2];
        if (record->attribute == ATTRIBUTE_PARAMETER)
            image_set_parameter(kernel, words[1] & 0xffff, words[1] >> 16, words[2] >> 18);
        if (record->attribute == ATTRIBUTE_LARGE_PARAMETER)
            image_set_parameter(kernel, words[1] & 0xffff, words[1] >> 16, words[2] & 0xffff);
        cursor += sizeof *record + (record->format == FORMAT_SIZED ? record->value : 0);
    }
}

Status check_target(int image_capability, char suffix) {
    int device_capability = get_compute_capability();
    log_line("  image target=sm_%d", image_capability);
    if (suffix == 'a' ? image_capability != device_capability : image_capability > device_capability)
        return WRONG_ARCHITECTURE;
    return suffix == 'f' && image_capability / 10 != device_capability / 10 ? WRONG_ARCHITECTURE : OK;
}

// CUDA 12 marks a target with the suffix `a` in the flags, and CUDA 13 in a record of `.nv.compat`.
static bool is_architecture_specific(const Elf64_Ehdr *header) {
    const Elf64_Shdr *section;
    for (size_t i = 0; (section = elf_get_section(header, i)); i++)
        if (strcmp(elf_get_section_name(header, section), ".nv.compat") == 0 &&
            memmem((const char *)header + section->sh_offset, section->sh_size, "\x02\x09\x01", 3))
            return true;
    return header->e_flags & (header->e_ident[EI_ABIVERSION] == 7 ? 0x800 : 0x8);
}

Status read_cubin(const void *elf, Image *image) {
    const Elf64_Ehdr *header = elf;
    int image_capability = header->e_flags >> (header->e_ident[EI_ABIVERSION] == 7 ? 0 : 8) & 0xff;
    TRY(check_target(image_capability, is_architecture_specific(header) ? 'a' : 'f'));

    SymbolTable table = elf_get_symbols(elf);
    for (const Elf64_Sym *entry = table.entries; entry < table.entries + table.count; entry++)
        if (ELF64_ST_TYPE(entry->st_info) == STT_FUNC && entry->st_other & STO_ENTRY)
            image_add_kernel(image, table.names + entry->st_name, strlen(table.names + entry->st_name));
    image_add_elf_symbols(image, elf);

    const Elf64_Shdr *section;
    for (size_t i = 0; (section = elf_get_section(elf, i)); i++) {
        const char *name = elf_get_section_name(elf, section), *records = (const char *)elf + section->sh_offset;
        size_t prefix = strlen(".nv.info.");
        Kernel *kernel = strncmp(name, ".nv.info.", prefix) == 0 ? image_find_kernel(image, name + prefix) : NULL;
        if (kernel)
            read_records(kernel, records, records + section->sh_size);
    }
    return OK;
}
