// Each case is a correct program that becomes a buggy variant if BUG is set in the environment. A comment of the form
// "expect: KIND VARIABLE" marks each line at which the buggy variant must have a finding, and "note: KIND VARIABLE" one
// at which it must have only a note. "or: KIND VARIABLE" marks a finding that may replace the expected ones. A case
// without such a comment has no buggy variant.
#pragma once

#include "cases.h"
#include <omp.h>

#define BUG (getenv("BUG") != NULL)

enum { N = 1000 };

static inline int *allocate_sequence(int count) {
    int *values = (int *)malloc(count * sizeof *values);
    for (int i = 0; i < count; i++)
        values[i] = i;
    return values;
}
