// Prints whether the target regions ran on the host or on a device.
#include <omp.h>
#include <stdio.h>

int main(void) {
    int on_host = -1, values[4] = {1, 2, 3, 4};
    for (int iteration = 0; iteration < 2; iteration++) {
#pragma omp target map(from : on_host) map(to : values)
        on_host = omp_is_initial_device() * values[0];
    }
    printf("%d devices, default %d, ran on the %s\n", omp_get_num_devices(), omp_get_default_device(),
           on_host ? "host" : "device");
}
