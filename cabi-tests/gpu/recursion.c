// A kernel whose stack depth the compiler cannot bound. It needs about 6 KiB.
#pragma omp begin declare target
__attribute__((noinline)) static int sum_levels(int depth) {
    volatile int frame[64];
    frame[depth] = depth;
    int below = depth ? sum_levels(depth - 1) : 0;
    return below + frame[depth];
}
#pragma omp end declare target

int main(int argc, char **argv) {
    int sum = 0;
#pragma omp target map(from : sum)
    sum = sum_levels(19 + argc);
    return sum != 210;
}
