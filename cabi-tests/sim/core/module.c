// Modules: an image's metadata bound to the code and variables of its host build.
#include "image.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_run_by_driver(const Module *module, const char *kernel_name) {
    const Kernel *kernel = image_find_kernel(&module->image, kernel_name);
    return !kernel || kernel->is_run_by_loader;
}

static void bind_symbol(Module *module, Symbol *symbol) {
    symbol->address = host_build_find_symbol(module->host_build, symbol->name, &symbol->size) ?: symbol->initial;
    // The symbol pointer substitutes for the function address, which the host passes back in the init or fini list.
    if (strstr(symbol->name, "_array_object_") && symbol->size == sizeof symbol)
        memcpy(symbol->address, &symbol, sizeof symbol);
    memory_add_global(module->device, symbol->address, symbol->size);
}

static void bind_kernel(Module *module, Kernel *kernel) {
    char name[strlen(kernel->name) + sizeof "_kernel_environment"];
    sprintf(name, "%s_kernel_environment", kernel->name);
    const Symbol *environment = image_find_symbol(&module->image, name);
    kernel->module = module;
    kernel->environment = environment ? environment->initial : NULL;
    kernel->has_clang_23_environments = environment && environment->size == 40;
    kernel->host_function = host_build_find_symbol(module->host_build, kernel->name, NULL);
}

Status module_load(const void *bytes, Module **loaded) {
    TRY(device_require_current());
    if (!bytes)
        return INVALID_VALUE;
    Image image = {0};
    TRY(vendor.read_image(bytes, &image));
    Module *module = allocate_zeroed(sizeof *module);
    *module = (Module){.image = image, .device = current_device, .loaded = true};
    module->constructed = is_run_by_driver(module, vendor.constructor_kernel);

    sim_unlock();
    module->host_build = host_build_load(bytes, &image, module->device);
    if (module->constructed)
        host_build_run_constructors(module->host_build);
    sim_lock();

    for (Symbol *symbol = image.symbols; symbol < image.symbols + image.symbol_count; symbol++)
        if (!symbol->is_function)
            bind_symbol(module, symbol);
    for (Kernel *kernel = image.kernels; kernel < image.kernels + image.kernel_count; kernel++) {
        if (!module->host_build && !image.is_host_build_optional && !kernel_is_init_or_fini(kernel))
            report_misuse("no loaded object has a .twin file with the kernel %s", kernel->name);
        bind_kernel(module, kernel);
    }
    *loaded = module;
    return OK;
}

static Status check_module(const Module *module) {
    if (!module)
        return INVALID_HANDLE;
    if (!module->loaded)
        report_misuse("the module %p is not loaded", (void *)module);
    return device_require_current();
}

Status module_unload(Module *module) {
    TRY(check_module(module));
    TRY(module->device->fault);
    if (module->pending_launches)
        report_misuse("a module is unloaded before its kernels have run");
    if (module->destructed && is_run_by_driver(module, vendor.destructor_kernel))
        report_misuse("the destructors were launched, and unloading runs them again");
    module->loaded = false;
    for (size_t i = 0; i < module->image.symbol_count; i++)
        memory_remove_global(module->image.symbols[i].address);

    sim_unlock();
    if (module->constructed && is_run_by_driver(module, vendor.destructor_kernel))
        host_build_run_destructors(module->host_build);
    host_build_unload(module->host_build);
    sim_lock();

    // The handle is not freed, so that a later use is detected.
    image_free(&module->image);
    return OK;
}

static Status check_lookup(const Module *module) {
    TRY(check_module(module));
    if (module->device != current_device)
        report_misuse("a module of device %d is searched while device %d is current", module->device->ordinal,
                      current_device->ordinal);
    return OK;
}

Status module_get_kernel(Module *module, const char *name, Kernel **kernel) {
    TRY(check_lookup(module));
    const Symbol *symbol = image_find_symbol(&module->image, name);
    if (symbol && symbol->is_function)
        report_misuse("%s is looked up as a kernel, but is a device function", name);
    *kernel = image_find_kernel(&module->image, name);
    return *kernel ? OK : NOT_FOUND;
}

Status module_get_global(Module *module, const char *name, void **address, size_t *size) {
    TRY(check_lookup(module));
    const Symbol *symbol = image_find_symbol(&module->image, name);
    if (!symbol || symbol->is_function)
        return NOT_FOUND;
    if (!symbol->exported && vendor.local_lookup_aborts)
        report_misuse("%s is looked up, but the image does not export it", name);
    if (address)
        *address = symbol->address;
    if (size)
        *size = symbol->size;
    return OK;
}
