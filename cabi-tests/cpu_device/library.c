// An offloading library, of which process.c loads many copies.
int increment_on_device(int value, int device) {
#pragma omp target device(device) map(tofrom : value)
    value++;
    return value;
}
