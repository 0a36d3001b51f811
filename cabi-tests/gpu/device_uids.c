// Each device has its own UID.
#include <string.h>

const char *omp_get_uid_from_device(int device);

int main(void) {
#pragma omp target
    {}
    return strcmp(omp_get_uid_from_device(0), omp_get_uid_from_device(1)) == 0;
}
