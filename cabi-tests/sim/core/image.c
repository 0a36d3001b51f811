// The lists of an image's kernels and symbols.
#include "image.h"
#include <stdlib.h>
#include <string.h>

Kernel *image_add_kernel(Image *image, const char *name, size_t name_length) {
    image->kernels = reallocarray(image->kernels, image->kernel_count + 1, sizeof(Kernel));
    Kernel *kernel = &image->kernels[image->kernel_count++];
    *kernel = (Kernel){.name = strndup(name, name_length), .max_threads = 1024, .max_dynamic_shared = 48 << 10};
    return kernel;
}

void image_set_parameter(Kernel *kernel, unsigned index, unsigned offset, unsigned size) {
    if (index >= MAX_PARAMETERS)
        report_misuse("parameter index %u exceeds the limit of %d parameters", index, MAX_PARAMETERS);
    if (index >= kernel->parameter_count) {
        kernel->parameter_count = index + 1;
        kernel->parameters = reallocarray(kernel->parameters, kernel->parameter_count, sizeof(Parameter));
    }
    kernel->parameters[index] = (Parameter){offset, size};
}

Symbol *image_add_symbol(Image *image, const char *name, size_t name_length, size_t size) {
    image->symbols = reallocarray(image->symbols, image->symbol_count + 1, sizeof(Symbol));
    Symbol *symbol = &image->symbols[image->symbol_count++];
    *symbol =
        (Symbol){.name = strndup(name, name_length), .size = size, .exported = true, .initial = allocate_zeroed(size)};
    return symbol;
}

Kernel *image_find_kernel(const Image *image, const char *name) {
    for (size_t i = 0; i < image->kernel_count; i++)
        if (strcmp(image->kernels[i].name, name) == 0)
            return &image->kernels[i];
    return NULL;
}

Symbol *image_find_symbol(const Image *image, const char *name) {
    for (size_t i = 0; i < image->symbol_count; i++)
        if (strcmp(image->symbols[i].name, name) == 0)
            return &image->symbols[i];
    return NULL;
}

// Call this after adding the kernels.
void image_add_elf_symbols(Image *image, const void *elf) {
    SymbolTable table = elf_get_symbols(elf);
    for (const Elf64_Sym *entry = table.entries; entry < table.entries + table.count; entry++) {
        const char *name = table.names + entry->st_name;
        const Elf64_Shdr *section = elf_get_section(elf, entry->st_shndx);
        int type = ELF64_ST_TYPE(entry->st_info);
        if (entry->st_shndx == SHN_UNDEF || !section || (type != STT_OBJECT && type != STT_FUNC) ||
            image_find_kernel(image, name))
            continue;
        Symbol *symbol = image_add_symbol(image, name, strlen(name), type == STT_OBJECT ? entry->st_size : 0);
        symbol->is_function = type == STT_FUNC;
        symbol->exported = ELF64_ST_BIND(entry->st_info) != STB_LOCAL;
        // A cubin's sections are at address 0, so this handles both cubin offsets and AMD virtual addresses.
        if (section->sh_type == SHT_PROGBITS)
            memcpy(symbol->initial, (const char *)elf + section->sh_offset + (entry->st_value - section->sh_addr),
                   symbol->size);
    }
}

void image_free(Image *image) {
    for (size_t i = 0; i < image->kernel_count; i++) {
        free(image->kernels[i].name);
        free(image->kernels[i].parameters);
    }
    for (size_t i = 0; i < image->symbol_count; i++) {
        free(image->symbols[i].name);
        free(image->symbols[i].initial);
    }
    free(image->kernels);
    free(image->symbols);
    *image = (Image){0};
}

bool kernel_is_init_or_fini(const Kernel *kernel) {
    return strcmp(kernel->name, vendor.constructor_kernel) == 0 || strcmp(kernel->name, vendor.destructor_kernel) == 0;
}
