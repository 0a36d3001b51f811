// Reads the declarations of PTX text: its target, kernels, parameters and variables. Instructions are skipped.
#include "driver.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *start;
    size_t length;
} Token;

typedef struct {
    Token name;
    size_t element_size, count, alignment;
} Declaration;

static Token read_token(const char **text) {
    while (*text += strspn(*text, " \t\r\n"), strncmp(*text, "//", 2) == 0)
        *text += strcspn(*text, "\n");
    Token token = {*text, strcspn(*text, " \t\r\n,;()[]{}=") ?: **text != 0};
    *text += token.length;
    return token;
}

static bool is_token(Token token, const char *word) {
    return token.length == strlen(word) && strncmp(token.start, word, token.length) == 0;
}

static bool accept_token(const char **text, const char *word) {
    const char *after = *text;
    return is_token(read_token(&after), word) && (*text = after);
}

// Parses a declaration such as `.align 8 .b8 name[48]`.
static Declaration read_declaration(const char **text) {
    Declaration declaration = {.count = 1};
    unsigned bits;
    while (*(declaration.name = read_token(text)).start == '.') {
        // An alignment after the type applies to the pointee.
        if (is_token(declaration.name, ".align") && declaration.element_size)
            read_token(text);
        else if (is_token(declaration.name, ".align"))
            declaration.alignment = atol(read_token(text).start);
        else if (sscanf(declaration.name.start, ".%*1[busf]%u", &bits) == 1)
            declaration.element_size = bits / 8;
    }
    if (accept_token(text, "[")) {
        declaration.count = atol(read_token(text).start);
        accept_token(text, "]");
    }
    return declaration;
}

static void read_kernel(const char **text, Image *image) {
    Token name = read_token(text);
    Kernel *kernel = image_add_kernel(image, name.start, name.length);
    size_t offset = 0;
    for (bool has_more = accept_token(text, "("); has_more && accept_token(text, ".param");
         has_more = accept_token(text, ",")) {
        Declaration declaration = read_declaration(text);
        size_t size = declaration.element_size * declaration.count;
        size_t alignment = declaration.alignment ?: declaration.element_size ?: 1;
        offset = (offset + alignment - 1) / alignment * alignment;
        image_set_parameter(kernel, kernel->parameter_count, offset, size);
        offset += size;
    }
    accept_token(text, ")");
    if (accept_token(text, ".maxntid"))
        kernel->max_threads = atoi(read_token(text).start);
}

// Only integer initialisers are parsed. The host build holds the values that kernels use.
static void read_variable(const char **text, Image *image) {
    Declaration declaration = read_declaration(text);
    size_t size = declaration.element_size;
    Symbol *symbol = image_add_symbol(image, declaration.name.start, declaration.name.length, size * declaration.count);
    bool has_more = accept_token(text, "=");
    accept_token(text, "{");
    for (size_t i = 0; has_more && i < declaration.count && size <= sizeof(uint64_t); i++) {
        uint64_t value = strtoull(*text, NULL, 10);
        memcpy(symbol->initial + i * size, &value, size);
        *text += strcspn(*text, ",;}");
        has_more = accept_token(text, ",");
    }
    *text += strcspn(*text, ";");
}

Status read_ptx(const char *text, Image *image) {
    int image_capability;
    char suffix = 0;
    const char *target = strstr(text, ".target");
    if (!strstr(text, ".version") || !target || sscanf(target, ".target sm_%d%c", &image_capability, &suffix) < 1)
        return INVALID_IMAGE;
    TRY(check_target(image_capability, suffix));
    // PTX that is not compiled from OpenMP may have no host build. Its kernels are then no-ops.
    image->is_host_build_optional = !strstr(text, "__omp_offloading_");
    int depth = 0;
    for (Token token; (token = read_token(&text)).length;) {
        depth += is_token(token, "{") - is_token(token, "}");
        if (depth == 0 && is_token(token, ".entry"))
            read_kernel(&text, image);
        else if (depth == 0 && (is_token(token, ".global") || is_token(token, ".const")))
            read_variable(&text, image);
    }
    return OK;
}
