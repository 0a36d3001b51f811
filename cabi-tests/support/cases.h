// Turns a file of named cases into a program:
//
//   program            runs every case that applies, printing "ok NAME" or "FAILED NAME" for each
//   program NAME...    runs the named cases
//   program --list     prints the names of the cases that apply
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CASE(name) CASE_IF(name, 1)

// A case that applies only where `condition` holds at run time.
#define CASE_IF(name, condition)                                                                                       \
    static void name(void);                                                                                            \
    static int name##_is_applicable(void) { return condition; }                                                        \
    __attribute__((constructor)) static void name##_register(void) { add_case(#name, name, name##_is_applicable); }    \
    static void name(void)

// A failed check does not end the case, so that it still unmaps its data. Checks are thread-safe.
#define CHECK(condition) check_equal(!!(condition), 1, #condition, __LINE__)
#define CHECK_EQ(actual, expected) check_equal((long long)(actual), (long long)(expected), #actual, __LINE__)

enum { MAX_CASES = 128, MAX_REPORTED_CHECKS = 10 };

static struct test_case {
    const char *name;
    void (*run)(void);
    int (*is_applicable)(void);
} cases[MAX_CASES];
static int case_count, failed_checks;

static void add_case(const char *name, void (*run)(void), int (*is_applicable)(void)) {
    if (case_count == MAX_CASES)
        abort();
    struct test_case new_case = {name, run, is_applicable};
    cases[case_count++] = new_case;
}

static int check_equal(long long actual, long long expected, const char *text, int line) {
    if (actual != expected && __atomic_fetch_add(&failed_checks, 1, __ATOMIC_RELAXED) < MAX_REPORTED_CHECKS)
        fprintf(stderr, "line %d: %s is %lld, expected %lld\n", line, text, actual, expected);
    return actual == expected;
}

static int run_case(const struct test_case *selected) {
    failed_checks = 0;
    selected->run();
    printf("%s %s\n", failed_checks ? "FAILED" : "ok", selected->name);
    fflush(stdout);
    return failed_checks == 0;
}

static const struct test_case *find_case(const char *name) {
    for (int i = 0; i < case_count; i++)
        if (strcmp(cases[i].name, name) == 0)
            return &cases[i];
    fprintf(stderr, "unknown case %s\n", name);
    exit(2);
}

int main(int argc, char **argv) {
    int is_list_mode = argc == 2 && strcmp(argv[1], "--list") == 0, passed = 1;
    if (argc > 1 && !is_list_mode) {
        for (int i = 1; i < argc; i++)
            passed &= run_case(find_case(argv[i]));
        return !passed;
    }
    for (int i = 0; i < case_count; i++) {
        if (!cases[i].is_applicable())
            continue;
        if (is_list_mode)
            puts(cases[i].name);
        else
            passed &= run_case(&cases[i]);
    }
    return !passed;
}
