// A CPU device image that is built without OpenMP.

int factor = 3;

void multiply_values(void *launch_environment, int *values, long count) {
    for (long i = 0; i < count; i++)
        values[i] *= factor;
}
