// Clang 21 and earlier emit an incorrect descriptor for this section.
static struct {
    int count, m[4][6];
} s;

int main(void) {
#pragma omp target data map(s)
    {
#pragma omp target update to(s.m[1 : 2][1 : 2])
    }
}
