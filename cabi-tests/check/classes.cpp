// Mapping errors that involve C++ classes and lambdas.
#include "variants.h"
#include <vector>

struct Field {
    int size;
    double *cells;
};
#pragma omp declare mapper(deep : Field f) map(f, f.cells[0 : f.size])

CASE(vector_is_mapped_as_an_object) {
    std::vector<int> v(N, 2);
    int *data = v.data(), result = 0;
    if (BUG) {
#pragma clang diagnostic ignored "-Wopenmp-mapping"
#pragma omp target map(to : v) map(from : result) // expect: unmapped-access v
        result = v[7];
    } else {
#pragma omp target map(to : data[0 : N]) map(from : result)
        result = data[7];
    }
    CHECK_EQ(result, 2);
}

CASE(vector_grows_while_mapped) {
    std::vector<int> v(N);
    [[maybe_unused]] int *data = v.data();
#pragma omp target enter data map(to : data[0 : N]) // expect: freed-while-mapped data[0:N]
#pragma omp target exit data map(release : data[0 : N]) if (!BUG)
    v.resize(8 * N);
}

CASE(deleted_while_mapped) {
    double *cells = new double[N]();
#pragma omp target enter data map(alloc : cells[0 : N]) // expect: freed-while-mapped cells[0:N]
#pragma omp target exit data map(delete : cells[0 : N]) if (!BUG)
    delete[] cells;
}

CASE(mapper_data_goes_stale) {
    Field field = {N, new double[N]()};
    double result = 0;
#pragma omp target data map(mapper(deep), to : field)
    {
        field.cells[10] = 0.5;
#pragma omp target update to(mapper(deep) : field) if (!BUG)
#pragma omp target map(from : result) // expect: stale-read f.cells[0:f.size]
        result = field.cells[10];
    }
    CHECK(result == 0.5);
}

CASE(lambda_captures_an_unmapped_pointer) {
    int *a = allocate_sequence(N), result = 0;
    auto element = [=](int i) { return a[i]; };
#pragma omp target data map(to : a[0 : N]) if (!BUG)
#pragma omp target firstprivate(element) map(from : result) // expect: unmapped-access element
    result = element(6);
    CHECK_EQ(result, 6);
}
