// Sections and symbols of an in-memory ELF file. Like the real drivers, this takes no length and does not validate it.
#include "image.h"
#include <string.h>

bool elf_has_machine(const void *bytes, int machine) {
    return strncmp(bytes, ELFMAG, SELFMAG) == 0 && ((const Elf64_Ehdr *)bytes)->e_machine == machine;
}

const Elf64_Shdr *elf_get_section(const void *elf, size_t index) {
    const Elf64_Ehdr *header = elf;
    return index < header->e_shnum ? (const Elf64_Shdr *)((const char *)elf + header->e_shoff) + index : NULL;
}

const char *elf_get_section_name(const void *elf, const Elf64_Shdr *section) {
    return (const char *)elf + elf_get_section(elf, ((const Elf64_Ehdr *)elf)->e_shstrndx)->sh_offset +
           section->sh_name;
}

// Returns .symtab if the file has one, else .dynsym.
SymbolTable elf_get_symbols(const void *elf) {
    SymbolTable table = {0};
    const Elf64_Shdr *section;
    for (size_t i = 0; (section = elf_get_section(elf, i)); i++) {
        if (section->sh_type == SHT_SYMTAB || (section->sh_type == SHT_DYNSYM && !table.entries)) {
            table.entries = (const Elf64_Sym *)((const char *)elf + section->sh_offset);
            table.count = section->sh_size / sizeof(Elf64_Sym);
            table.names = (const char *)elf + elf_get_section(elf, section->sh_link)->sh_offset;
        }
    }
    return table;
}
