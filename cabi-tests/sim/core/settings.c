// The OFFRAMP_SIM_* environment variables.
#include "sim.h"
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char *get_text_setting(const char *name, const char *default_value) {
    char variable[64];
    snprintf(variable, sizeof variable, "OFFRAMP_SIM_%s", name);
    return getenv(variable) ?: default_value;
}

long get_number_setting(const char *name, long default_value) {
    const char *text = get_text_setting(name, NULL), *units = "KMG";
    if (!text)
        return default_value;
    char *end;
    long number = strtol(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (end == text || number < 0 || end[unit != NULL])
        report_misuse("OFFRAMP_SIM_%s=%s is not a number", name, text);
    return unit ? number << 10 * (unit - units + 1) : number;
}

// Corrupts an export's name in this library's string table, so that the loader cannot resolve it.
__attribute__((constructor)) static void hide_symbol(void) {
    const char *hidden_name = get_text_setting("HIDE", NULL);
    char *names = NULL;
    size_t size = 0, page_size = getpagesize();
    for (const ElfW(Dyn) *entry = _DYNAMIC; hidden_name && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            names = (char *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRSZ)
            size = entry->d_un.d_val;
    }
    for (size_t offset = 1; offset < size; offset += strlen(names + offset) + 1) {
        if (strcmp(names + offset, hidden_name) == 0) {
            mprotect((void *)((uintptr_t)(names + offset) & -page_size), page_size, PROT_READ | PROT_WRITE);
            names[offset] = '?';
        }
    }
}
