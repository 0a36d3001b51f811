// Runs seeded random constructs through the C ABI and through a reference model of OpenMP's mapping rules. After each,
// compares the host values, the device values and the presence of every word.
#include "../support/cases.h"
#include "../support/device.h"
#include "../support/offload_entries.h"

enum { WORD_COUNT = 48, MAX_ITEMS = 4, SEED_COUNT = 150, STEP_COUNT = 60, UNDEFINED = -1, NONE = -1 };
enum { MAP_ALWAYS = 0x4, MAP_DELETE = 0x8, MAP_HOLD = 0x2000, MAP_ATTACH = 0x4000 };
enum construct { ENTER, EXIT, UPDATE, REGION };

// These words hold constant pointers to other words. All other words hold integers.
#define IS_POINTER(word) ((word) % 8 == 5)
#define POINTEE(word) (((word) * 7 + 3) % WORD_COUNT)

static long host[WORD_COUNT];
static struct {
    long host[WORD_COUNT], device[WORD_COUNT];
    // Per word: the first word of its mapping, or NONE. Reference counts are stored at that first word.
    int mapping[WORD_COUNT], count[WORD_COUNT], hold_count[WORD_COUNT], attached[WORD_COUNT];
} model;

struct item {
    int first, end;
    int64_t type;
};

static uint64_t random_state;
static int generate_random(int bound) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % bound;
}

#define FOR_EACH_ITEM for (const struct item *item = items; item < items + count; item++)
#define FOR_EACH_WORD for (int word = item->first; word < item->end; word++)

// OpenMP forbids a list item that is only partly mapped, or that spans two mappings.
static int is_allowed(const struct item *item) {
    FOR_EACH_WORD if (model.mapping[word] != model.mapping[item->first]) return 0;
    return 1;
}

static void model_copy_to_device(const struct item *item) {
    FOR_EACH_WORD if (model.mapping[word] != NONE && !model.attached[word]) model.device[word] = model.host[word];
}

static void model_copy_from_device(const struct item *item) {
    FOR_EACH_WORD if (model.mapping[word] != NONE && !model.attached[word]) model.host[word] = model.device[word];
}

static void model_enter(const struct item *items, int count, int pointer, int always_attach) {
    int is_new[WORD_COUNT] = {0}, joins_previous[WORD_COUNT] = {0}, counted[WORD_COUNT] = {0};
    FOR_EACH_ITEM FOR_EACH_WORD if (model.mapping[word] == NONE) {
        is_new[word] = 1;
        joins_previous[word] |= word > item->first;
    }
    for (int word = 0; word < WORD_COUNT; word++)
        if (is_new[word]) {
            model.mapping[word] = joins_previous[word] ? model.mapping[word - 1] : word;
            model.device[word] = UNDEFINED;
        }
    FOR_EACH_ITEM {
        int mapping = model.mapping[item->first];
        if (!counted[mapping]++)
            (item->type & MAP_HOLD ? model.hold_count : model.count)[mapping]++;
        if (item->type & MAP_TO && (is_new[item->first] || item->type & MAP_ALWAYS))
            model_copy_to_device(item);
    }
    if (pointer != NONE && model.mapping[pointer] != NONE && model.mapping[POINTEE(pointer)] != NONE &&
        (always_attach || is_new[pointer] || is_new[POINTEE(pointer)])) {
        model.attached[pointer] = 1;
        model.device[pointer] = (long)get_mapped_ptr(&host[POINTEE(pointer)]);
    }
}

static void model_exit(const struct item *items, int count) {
    int counted[WORD_COUNT] = {0};
    FOR_EACH_ITEM if (model.mapping[item->first] != NONE) {
        int mapping = model.mapping[item->first];
        int *counter = &(item->type & MAP_HOLD ? model.hold_count : model.count)[mapping];
        if (!counted[mapping]++ && *counter > 0)
            --*counter;
        if (item->type & MAP_DELETE)
            *counter = 0;
    }
#define IS_RELEASED(word)                                                                                              \
    (model.mapping[word] != NONE && !model.count[model.mapping[word]] && !model.hold_count[model.mapping[word]])
    FOR_EACH_ITEM if (item->type & MAP_FROM && (item->type & MAP_ALWAYS || IS_RELEASED(item->first)))
        model_copy_from_device(item);
    for (int word = 0; word < WORD_COUNT; word++)
        if (IS_RELEASED(word))
            model.mapping[word] = NONE, model.attached[word] = 0;
}

// Never called: run_construct launches this kernel directly with its own arguments.
void overwrite_one_word(long *word, long value) {
#pragma omp target firstprivate(value) is_device_ptr(word)
    *word = value;
}

static void run_construct(enum construct construct, const struct item *items, int count, int pointer,
                          int always_attach) {
    void *bases[MAX_ITEMS + 4], *begins[MAX_ITEMS + 4];
    int64_t sizes[MAX_ITEMS + 4], types[MAX_ITEMS + 4];
    int argument_count = 0, written_word = items[0].first + IS_POINTER(items[0].first);
    long value = 1000 + generate_random(1000);
#define ADD_ARGUMENT(base, begin, size, type)                                                                          \
    (bases[argument_count] = (base), begins[argument_count] = (begin), sizes[argument_count] = (size),                 \
     types[argument_count++] = (type))
    if (construct == REGION) {
        ADD_ARGUMENT(&host[written_word], &host[written_word], 0, MAP_TARGET_PARAM);
        ADD_ARGUMENT((void *)value, (void *)value, sizeof value, MAP_LITERAL | MAP_TARGET_PARAM);
    }
    if (pointer != NONE)
        ADD_ARGUMENT(&host[pointer], &host[POINTEE(pointer)], sizeof(long),
                     MAP_ATTACH | (always_attach ? MAP_ALWAYS : 0));
    FOR_EACH_ITEM ADD_ARGUMENT(&host[item->first], &host[item->first], (item->end - item->first) * sizeof(long),
                               item->type);

    if (construct == ENTER) {
        __tgt_target_data_begin(DEFAULT_DEVICE, argument_count, bases, begins, sizes, types);
        model_enter(items, count, pointer, always_attach);
    } else if (construct == EXIT) {
        __tgt_target_data_end(DEFAULT_DEVICE, argument_count, bases, begins, sizes, types);
        model_exit(items, count);
    } else if (construct == UPDATE) {
        __tgt_target_data_update(DEFAULT_DEVICE, argument_count, bases, begins, sizes, types);
        FOR_EACH_ITEM(item->type & MAP_TO ? model_copy_to_device : model_copy_from_device)(item);
    } else {
        struct kernel_arguments arguments = {KERNEL_ARGUMENTS_VERSION, argument_count, bases, begins, sizes, types};
        CHECK_EQ(__tgt_target_kernel(NULL, DEFAULT_DEVICE, -1, 0, find_kernel_in("overwrite_one_word"), &arguments), 0);
        model_enter(items, count, NONE, 0);
        model.device[written_word] = value;
        model_exit(items, count);
    }
}

static void run_random_step(void) {
    enum construct construct = generate_random(4);
    struct item items[MAX_ITEMS];
    int count = 1 + generate_random(MAX_ITEMS), direction = generate_random(2) ? MAP_TO : MAP_FROM;
    int hold = construct <= EXIT && generate_random(6) == 0 ? MAP_HOLD : 0;
    for (struct item *item = items; item < items + count; item++) {
        do {
            item->first = generate_random(WORD_COUNT - 1);
            item->end = item->first + 1 + generate_random(WORD_COUNT - item->first < 9 ? WORD_COUNT - item->first : 9);
        } while (construct != UPDATE && !is_allowed(item));
        int64_t always = generate_random(4) ? 0 : MAP_ALWAYS, transfer_flags = generate_random(4),
                delete_flag = hold || generate_random(5) ? 0 : MAP_DELETE;
        int64_t types[] = {(transfer_flags & MAP_TO) | always, (transfer_flags & MAP_FROM) | always | delete_flag,
                           direction, transfer_flags | always};
        item->type = types[construct] | hold;
    }
    if (construct == REGION && IS_POINTER(items[0].first) && items[0].end == items[0].first + 1)
        return;
    run_construct(construct, items, count,
                  construct == ENTER && generate_random(2) ? generate_random(WORD_COUNT / 8) * 8 + 5 : NONE,
                  generate_random(3) == 0);
}

// Checks the runtime against the model, then writes new host values, so that a missing or extra copy is detected.
static void compare_with_model(void) {
    for (int word = 0; word < WORD_COUNT; word++) {
        if (model.host[word] != UNDEFINED)
            CHECK_EQ(host[word], model.host[word]);
        CHECK_EQ(is_present(&host[word]), model.mapping[word] != NONE);
        long device_value;
        if (model.mapping[word] != NONE && model.device[word] != UNDEFINED && is_present(&host[word])) {
            copy_from_device(&device_value, get_mapped_ptr(&host[word]), sizeof device_value);
            CHECK_EQ(device_value, model.device[word]);
        }
        model.host[word] = host[word] = IS_POINTER(word) ? (long)&host[POINTEE(word)] : generate_random(1000);
    }
}

CASE(random_constructs_follow_the_model) {
    for (int word = 0; word < WORD_COUNT; word++)
        model.mapping[word] = NONE;
    compare_with_model();
    for (int seed = 0; seed < SEED_COUNT && !failed_checks; seed++) {
        random_state = seed;
        for (int step = 0; step < STEP_COUNT && !failed_checks; step++) {
            run_random_step();
            compare_with_model();
            if (failed_checks)
                fprintf(stderr, "seed %d, step %d\n", seed, step);
        }
        for (int word = 0; word < WORD_COUNT; word++)
            while (model.mapping[word] != NONE && !failed_checks) {
                run_construct(EXIT, &(struct item){word, word + 1, model.hold_count[word] ? MAP_HOLD : MAP_DELETE}, 1,
                              NONE, 0);
                compare_with_model();
            }
    }
}
