// One construct of each kind, with one list item each.
int main(void) {
    int values[10] = {0};
#pragma omp target enter data map(to : values)
#pragma omp target update from(values)
#pragma omp target
    values[0]++;
#pragma omp target exit data map(from : values)
    return values[0] != 1;
}
