// Without OpenMP: exits with 0 if the library that it is linked with can offload.
int increment_on_device(int value, int device);

int main(void) { return increment_on_device(1, 0) != 2; }
