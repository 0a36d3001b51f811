// A plain C program that registers the image named by $IMAGE itself, as a compiler's start-up code would.
#include "../support/cases.h"
#include "../support/entry_points.h"

#include <dlfcn.h>

enum layout { LEGACY_ENTRIES, CURRENT_ENTRIES };
enum { MAX_IMAGE_SIZE = 1 << 20 };

// LLVM's offload container, version 1, with one image and two strings.
static struct container {
    unsigned char magic[4];
    uint32_t version;
    uint64_t size, entry_offset, entry_size;
    struct container_entry {
        uint16_t image_kind, producer;
        uint32_t flags;
        uint64_t strings_offset, string_count, image_offset, image_size;
    } entry;
    struct {
        uint64_t key_offset, value_offset;
    } strings[2];
    char triple_key[8], triple[24], arch_key[8], arch[8];
    _Alignas(16) char image[MAX_IMAGE_SIZE];
} container = {
    .magic = {0x10, 0xff, 0x10, 0xad},
    .version = 1,
    .entry_offset = offsetof(struct container, entry),
    .entry_size = sizeof(struct container_entry),
    .entry = {.image_kind = 1,
              .producer = 1,
              .strings_offset = offsetof(struct container, strings),
              .string_count = 2,
              .image_offset = offsetof(struct container, image)},
    .strings = {{offsetof(struct container, triple_key), offsetof(struct container, triple)},
                {offsetof(struct container, arch_key), offsetof(struct container, arch)}},
    .triple_key = "triple",
    .triple = "x86_64-pc-linux-gnu",
    .arch_key = "arch",
};

static char kernel_key;
static int factor;

static struct legacy_offload_entry legacy_entries[] = {{&kernel_key, "multiply_values"},
                                                       {&factor, "factor", sizeof factor}};
static struct offload_entry current_entries[] = {
    {.version = 1, .kind = 1, .address = &kernel_key, .name = "multiply_values"},
    {.version = 1, .kind = 1, .address = &factor, .name = "factor", .size = sizeof factor},
};

static void read_image(void) {
    FILE *file = fopen(getenv("IMAGE"), "rb");
    container.entry.image_size = fread(container.image, 1, MAX_IMAGE_SIZE, file);
    container.size = container.entry.image_offset + container.entry.image_size;
    fclose(file);
}

static int multiply_on_device(int value) {
    int values[2] = {0, value};
    void *items[] = {values, (void *)2};
    int64_t sizes[] = {sizeof values, sizeof(long)};
    int64_t types[] = {MAP_TO | MAP_FROM | MAP_TARGET_PARAM, MAP_LITERAL | MAP_TARGET_PARAM};
    struct kernel_arguments arguments = {3, 2, items, items, sizes, types, .teams = {-1}};
    CHECK_EQ(__tgt_target_kernel(NULL, DEFAULT_DEVICE, -1, 0, &kernel_key, &arguments), 0);
    return values[1];
}

static void register_and_run(enum layout layout, const void *start) {
    read_image();
    struct device_image image = {start, container.image + container.entry.image_size, current_entries,
                                 current_entries + 2};
    if (layout == LEGACY_ENTRIES) {
        image.entries_begin = legacy_entries;
        image.entries_end = legacy_entries + 2;
    }
    struct binary_descriptor descriptor = {1, &image, image.entries_begin, image.entries_end};

    __tgt_register_lib(&descriptor);
    CHECK_EQ(multiply_on_device(2), 6);
    factor = 10;
    void *global[] = {&factor};
    __tgt_target_data_update(DEFAULT_DEVICE, 1, global, global, (int64_t[]){sizeof factor}, (int64_t[]){MAP_TO});
    CHECK_EQ(multiply_on_device(2), 20);
    __tgt_unregister_lib(&descriptor);
}

CASE(legacy_entries_and_a_bare_image) { register_and_run(LEGACY_ENTRIES, container.image); }

CASE(current_entries_and_a_bare_image) { register_and_run(CURRENT_ENTRIES, container.image); }

CASE(legacy_entries_and_a_container) { register_and_run(LEGACY_ENTRIES, &container); }

CASE(current_entries_and_a_container) { register_and_run(CURRENT_ENTRIES, &container); }

CASE(libomp_is_not_loaded) {
    register_and_run(CURRENT_ENTRIES, container.image);
    CHECK(dlopen("libomp.so.5", RTLD_LAZY | RTLD_NOLOAD) == NULL);
}
