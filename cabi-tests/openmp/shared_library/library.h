#pragma once

void library_add_values(int *values, int count, int amount);
void library_enter_data(int *values, int count);
// Returns the number of kernels that the library has run on the default device, from a device counter.
int library_get_launch_count(void);
const int *library_get_global(void);
