// Finds and loads an image's host build: the same source compiled for x86-64, which runs instead of the GPU code.
#include "image.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    size_t offset, count;
} FunctionArray;

struct HostBuild {
    char *elf;
    size_t elf_size;
    SymbolTable symbols;
    FunctionArray constructors, destructors;
    int file; // stays open so that the /proc/self/fd path remains unique
    void *handle;
    char *base;
    size_t extent;
    Device *device;
    HostBuild *next;
};

static HostBuild *all_host_builds;

static const Elf64_Sym *find_symbol(SymbolTable table, const char *name, bool defined) {
    size_t length = strlen(name);
    for (const Elf64_Sym *entry = table.entries; entry < table.entries + table.count; entry++) {
        const char *entry_name = table.names + entry->st_name;
        // .symtab appends "@VERSION" to an imported name.
        if ((entry->st_shndx != SHN_UNDEF) == defined && strncmp(entry_name, name, length) == 0 &&
            (entry_name[length] == 0 || entry_name[length] == '@'))
            return entry;
    }
    return NULL;
}

// Kernel names are unique to a source file. An image without kernels is matched by an exported variable.
static bool is_host_build_of(const char *elf, const Image *image) {
    if (!elf_has_machine(elf, EM_X86_64))
        return false;
    SymbolTable table = elf_get_symbols(elf);
    bool has_match = false;
    for (const Kernel *kernel = image->kernels; kernel < image->kernels + image->kernel_count; kernel++) {
        if (kernel_is_init_or_fini(kernel))
            continue;
        if (!find_symbol(table, kernel->name, true))
            return false;
        has_match = true;
    }
    for (const Symbol *symbol = image->symbols; !has_match && symbol < image->symbols + image->symbol_count; symbol++)
        has_match = symbol->exported && find_symbol(table, symbol->name, true);
    return has_match;
}

static uint64_t read_word(const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// A .twin file is a program or library with offload containers, or else is the host build itself.
static const char *find_in_file(const char *file, size_t *size, const Image *image) {
    const Elf64_Shdr *section;
    if (!elf_has_machine(file, EM_X86_64))
        return NULL;
    for (size_t i = 0; (section = elf_get_section(file, i)); i++) {
        if (strcmp(elf_get_section_name(file, section), ".llvm.offloading") != 0)
            continue;
        const char *container = file + section->sh_offset, *end = container + section->sh_size;
        for (; (container = memmem(container, end - container, "\x10\xff\x10\xad", 4));
             container += read_word(container + 8)) {
            const char *entry = container + read_word(container + 16), *elf = container + read_word(entry + 24);
            *size = read_word(entry + 32);
            if (is_host_build_of(elf, image))
                return elf;
        }
        return NULL;
    }
    return is_host_build_of(file, image) ? file : NULL;
}

static bool read_host_build(const char *path, const Image *image, HostBuild *host_build) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    fstat(descriptor, &status);
    char *file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (file == MAP_FAILED)
        return false;
    host_build->elf_size = status.st_size;
    const char *elf = find_in_file(file, &host_build->elf_size, image);
    if (elf)
        host_build->elf = memcpy(allocate_zeroed(host_build->elf_size), elf, host_build->elf_size);
    munmap(file, status.st_size);
    return elf;
}

// The loader's name for the main program is empty.
static bool read_adjacent_host_build(const char *object, const Image *image, HostBuild *host_build) {
    char path[PATH_MAX + sizeof ".twin"];
    return realpath(*object ? object : "/proc/self/exe", path) &&
           read_host_build(strcat(path, ".twin"), image, host_build);
}

typedef struct {
    const void *image_bytes; // restricts the search to the object that contains this address; null for all objects
    const Image *image;
    HostBuild *host_build;
} Search;

static int try_loaded_object(struct dl_phdr_info *object, size_t size __attribute__((unused)), void *argument) {
    const Search *search = argument;
    bool is_candidate = !search->image_bytes;
    for (const Elf64_Phdr *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        is_candidate |= (uintptr_t)search->image_bytes - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz;
    return is_candidate && read_adjacent_host_build(object->dlpi_name, search->image, search->host_build);
}

// On a GPU the host may write any variable, and constructors run only when they are launched.
static void apply_gpu_semantics(HostBuild *host_build) {
    Elf64_Ehdr *header = (Elf64_Ehdr *)host_build->elf;
    Elf64_Phdr *segments = (Elf64_Phdr *)(host_build->elf + header->e_phoff);
    for (Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; segment++) {
        if (segment->p_type == PT_GNU_RELRO)
            segment->p_type = PT_NULL;
        if (segment->p_type == PT_LOAD) {
            segment->p_flags |= segment->p_flags & PF_X ? 0 : PF_W;
            host_build->extent = segment->p_vaddr + segment->p_memsz;
        }
        if (segment->p_type != PT_DYNAMIC)
            continue;
        for (Elf64_Dyn *entry = (Elf64_Dyn *)(host_build->elf + segment->p_offset); entry->d_tag != DT_NULL; entry++) {
            bool is_init_array = entry->d_tag == DT_INIT_ARRAY || entry->d_tag == DT_INIT_ARRAYSZ;
            FunctionArray *array = is_init_array ? &host_build->constructors : &host_build->destructors;
            if (entry->d_tag == DT_INIT_ARRAY || entry->d_tag == DT_FINI_ARRAY)
                array->offset = entry->d_un.d_ptr;
            if (entry->d_tag == DT_INIT_ARRAYSZ || entry->d_tag == DT_FINI_ARRAYSZ) {
                array->count = entry->d_un.d_val / sizeof(void *);
                entry->d_un.d_val = 0;
            }
        }
    }
}

static void open_private_copy(HostBuild *host_build) {
    char path[64];
    struct link_map *object;
    host_build->file = memfd_create("offramp-sim-host-build", MFD_CLOEXEC);
    if (write(host_build->file, host_build->elf, host_build->elf_size) != (ssize_t)host_build->elf_size)
        report_misuse("cannot copy a host build: %m");
    // The runtime loads its CPU images as /proc/self/fd/N, and the loader caches a path while it is in use.
    snprintf(path, sizeof path, "/proc/self/fd/./%d", host_build->file);
    if (!(host_build->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        report_misuse("cannot load a host build: %s", dlerror());
    dlinfo(host_build->handle, RTLD_DI_LINKMAP, &object);
    host_build->base = (char *)object->l_addr;
}

HostBuild *host_build_load(const void *image_bytes, const Image *image, Device *device) {
    HostBuild *host_build = allocate_zeroed(sizeof *host_build);
    if (!read_host_build(get_text_setting("TWIN", ""), image, host_build) &&
        !dl_iterate_phdr(try_loaded_object, &(Search){image_bytes, image, host_build}) &&
        !dl_iterate_phdr(try_loaded_object, &(Search){NULL, image, host_build})) {
        free(host_build);
        return NULL;
    }
    host_build->symbols = elf_get_symbols(host_build->elf);
    host_build->device = device;
    apply_gpu_semantics(host_build);
    open_private_copy(host_build);
    sim_lock();
    host_build->next = all_host_builds;
    all_host_builds = host_build;
    sim_unlock();
    return host_build;
}

void host_build_unload(HostBuild *host_build) {
    if (!host_build)
        return;
    sim_lock();
    HostBuild **link = &all_host_builds;
    while (*link != host_build)
        link = &(*link)->next;
    *link = host_build->next;
    sim_unlock();
    dlclose(host_build->handle);
    close(host_build->file);
    free(host_build->elf);
    free(host_build);
}

void *host_build_find_symbol(const HostBuild *host_build, const char *name, size_t *size) {
    const Elf64_Sym *entry = host_build ? find_symbol(host_build->symbols, name, true) : NULL;
    if (entry && size)
        *size = entry->st_size;
    return entry ? host_build->base + entry->st_value : NULL;
}

bool host_build_imports(const HostBuild *host_build, const char *name) {
    return host_build && find_symbol(host_build->symbols, name, false);
}

static void call_entry(const HostBuild *host_build, FunctionArray array, size_t index) {
    ((void (**)(void))(host_build->base + array.offset))[index]();
}

void host_build_run_constructors(const HostBuild *host_build) {
    for (size_t i = 0; host_build && i < host_build->constructors.count; i++)
        call_entry(host_build, host_build->constructors, i);
}

void host_build_run_destructors(const HostBuild *host_build) {
    for (size_t i = host_build ? host_build->destructors.count : 0; i-- > 0;)
        call_entry(host_build, host_build->destructors, i);
}

Device *host_build_find_device(const void *code) {
    for (const HostBuild *host_build = all_host_builds; host_build; host_build = host_build->next)
        if ((uintptr_t)code - (uintptr_t)host_build->base < host_build->extent)
            return host_build->device;
    return NULL;
}
