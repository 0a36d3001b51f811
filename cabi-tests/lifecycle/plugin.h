// Loads and uses the library of plugin.c that $PLUGIN names. Needs cases.h.
#pragma once

#include <dlfcn.h>

struct plugin {
    void *handle;
    int (*count)(void);
    const int *(*global)(void);
};

static inline struct plugin open_plugin(void) {
    void *handle = dlopen(getenv("PLUGIN"), RTLD_NOW);
    if (!handle) {
        fprintf(stderr, "%s\n", dlerror());
        exit(2);
    }
    return (struct plugin){handle, dlsym(handle, "plugin_increment_count"), dlsym(handle, "plugin_get_global")};
}

static inline void load_use_and_unload_plugin(void) {
    struct plugin plugin = open_plugin();
    CHECK_EQ(plugin.count(), 1);
    CHECK_EQ(plugin.count(), 2);
    CHECK_EQ(dlclose(plugin.handle), 0);
}
