// The metadata of a GPU image, and the module loaded from it.
#pragma once

#include "sim.h"
#include <elf.h>

typedef struct {
    unsigned offset, size;
} Parameter;

#define MAX_PARAMETERS 1024

struct Kernel {
    char *name;
    Parameter *parameters;
    unsigned parameter_count;
    unsigned max_threads, max_dynamic_shared;
    bool needs_hostcall;
    bool is_run_by_loader; // on load or on unload
    bool is_loaded; // under lazy loading
    Module *module;
    void *host_function;
    const char *environment; // its `_kernel_environment`, if any
    bool has_clang_23_environments;
};

typedef struct {
    char *name;
    size_t size;
    bool is_function;
    bool exported;
    char *initial; // the initial value from the image
    char *address; // in the host build if that defines the variable, else `initial`
} Symbol;

struct Image {
    Kernel *kernels;
    Symbol *symbols; // all but the kernels
    size_t kernel_count, symbol_count;
    bool is_host_build_optional;
};

typedef struct HostBuild HostBuild;

struct Module {
    Image image;
    Device *device;
    HostBuild *host_build;
    bool loaded, constructed, destructed;
    unsigned pending_launches;
};

// image.c: no lock is needed.
Kernel *image_add_kernel(Image *image, const char *name, size_t name_length);
void image_set_parameter(Kernel *kernel, unsigned index, unsigned offset, unsigned size);
Symbol *image_add_symbol(Image *image, const char *name, size_t name_length, size_t size);
Kernel *image_find_kernel(const Image *image, const char *name);
Symbol *image_find_symbol(const Image *image, const char *name);
void image_add_elf_symbols(Image *image, const void *elf);
void image_free(Image *image);
bool kernel_is_init_or_fini(const Kernel *kernel);

// elf.c: no lock is needed.
typedef struct {
    const Elf64_Sym *entries;
    size_t count;
    const char *names;
} SymbolTable;
bool elf_has_machine(const void *bytes, int machine);
const Elf64_Shdr *elf_get_section(const void *elf, size_t index); // NULL past the last
const char *elf_get_section_name(const void *elf, const Elf64_Shdr *section);
SymbolTable elf_get_symbols(const void *elf);

// host_build.c: call without the lock, since a thread that holds the loader lock may be waiting for it.
HostBuild *host_build_load(const void *image_bytes, const Image *image, Device *device);
void host_build_unload(HostBuild *host_build);
void *host_build_find_symbol(const HostBuild *host_build, const char *name, size_t *size);
bool host_build_imports(const HostBuild *host_build, const char *name);
void host_build_run_constructors(const HostBuild *host_build);
void host_build_run_destructors(const HostBuild *host_build);
Device *host_build_find_device(const void *code); // requires the lock

// environment.c: the state that the host runtime must set up before a kernel runs.
void check_device_environment(const Kernel *kernel);
void check_init_fini_list(const Kernel *kernel, const char *list_name);
bool kernel_reduces_across_teams(const Kernel *kernel);
void use_launch_environment(const Kernel *kernel, const char *environment, size_t teams);
size_t use_heap(const Kernel *kernel);
