// C++: lambdas, references, member functions, templates and globals that have constructors.
#include "../support/cases.h"
#include "../support/device.h"

template <typename Body> void offload_loop(int count, Body body) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < count; i++)
        body(i);
}

CASE(lambda_captures_values) {
    int base = 10, observed = 0;
    auto add_base = [=](int x) { return base + x; };
#pragma omp target map(from : observed)
    observed = add_base(1);
    CHECK_EQ(observed, 11);
}

CASE(lambda_captures_references) {
    int first = 1, second = 2;
    auto increment = [&] { first += 10, second += 20; };
#pragma omp target data map(tofrom : first, second)
    {
#pragma omp target
        increment();
        CHECK(first == 1 && second == 2);
    }
    CHECK(first == 11 && second == 22);
    increment();
    CHECK(first == 21 && second == 42);
}

CASE(lambda_captures_pointers) {
    int a[100] = {}, b[100], *out = a, *in = b;
    fill_sequence(b, 100, 0);
#pragma omp target data map(from : a) map(to : b)
    {
        offload_loop(100, [=](int i) { out[i] = in[i] + 1; });
        CHECK_EQ(a[99], 0);
    }
    CHECK(is_sequence(a, 100, 1));
    CHECK(!is_present(a) && !is_present(b));
}

CASE(lambda_keeps_a_pointer_that_is_not_mapped) {
    int x = 0, *unmapped = &x;
    uintptr_t observed = 0;
    auto address = [=] { return reinterpret_cast<uintptr_t>(unmapped); };
#pragma omp target map(from : observed)
    observed = address();
    CHECK_EQ(observed, &x);
}

CASE(references) {
    int a[4] = {}, (&array)[4] = a, x = 1, &scalar = x, b[2] = {}, *p = b, *&pointer = p;
#pragma omp target map(tofrom : array, scalar, pointer[0 : 2])
    array[3] = pointer[1] = ++scalar;
    CHECK(a[3] == 2 && b[1] == 2 && x == 2 && p == b);
}

template <typename T> class DeviceArray {
  public:
    explicit DeviceArray(int count) : count(count), data(new T[count]()) {
#pragma omp target enter data map(to : this[0 : 1])
#pragma omp target enter data map(to : data[0 : count])
    }

    ~DeviceArray() {
#pragma omp target exit data map(release : data[0 : count])
#pragma omp target exit data map(release : this[0 : 1])
        delete[] data;
    }

    void add_amount(T amount) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < count; i++)
            data[i] += amount;
    }

    void copy_to_host() {
#pragma omp target update from(data[0 : count])
    }

    int count;
    T *data;
};

CASE(class_that_owns_its_device_data) {
    const void *object, *data;
    {
        DeviceArray<double> array(50);
        object = &array, data = array.data;
        array.add_amount(1.5);
        array.add_amount(1);
        CHECK(array.data[49] == 0);
        array.copy_to_host();
        CHECK(array.data == data && array.data[49] == 2.5);
    }
    CHECK(!is_present(object));
    CHECK(!is_present(data));
}

struct Accumulator {
    int step = 2, total = 0;

    void add_step() {
#pragma omp target
        total += step;
    }

    void add_step_through_lambda() {
        auto body = [this] { total += step; };
#pragma omp target map(tofrom : this[0 : 1])
        body();
    }
};

CASE(member_function_maps_its_members) {
    Accumulator accumulator;
    accumulator.add_step();
    accumulator.add_step();
    CHECK_EQ(accumulator.total, 4);
    CHECK(!is_present(&accumulator));
}

CASE(lambda_captures_this) {
    Accumulator accumulator;
    accumulator.add_step_through_lambda();
    CHECK_EQ(accumulator.total, 2);
}

#pragma omp begin declare target
volatile int constructions;

struct Numbered {
    Numbered() : number(constructions = constructions + 1) {}
    int number;
};

Numbered constructed_first, constructed_second;
#pragma omp end declare target

CASE(device_constructors_run_once_and_in_order) {
    int observed[3];
#pragma omp target map(from : observed)
    {
        observed[0] = constructed_first.number;
        observed[1] = constructed_second.number;
        observed[2] = constructions;
    }
    CHECK_EQ(observed[0], 1);
    CHECK_EQ(observed[1], 2);
    CHECK_EQ(observed[2], 2);
    CHECK_EQ(constructions, 2);
}

struct Buffer {
    int size, *data;
};
#pragma omp declare mapper(Buffer b) map(b, b.data[0 : b.size])

struct NamedBuffer {
    int name;
    Buffer buffer;
};
#pragma omp declare mapper(NamedBuffer n) map(n.name, n.buffer)

CASE(mapper_through_a_reference) {
    int a[2] = {};
    NamedBuffer object{7, {2, a}}, &reference = object;
#pragma omp target map(tofrom : reference)
    reference.buffer.data[1] = reference.name;
    CHECK(a[1] == 7 && object.buffer.data == a);
    CHECK(!is_present(a) && !is_present(&object));
}

struct Halo {
    int count = 4, values[4] = {1, 2, 3, 4}, *cells;

    // The construct's end is given the device address in place of the member's own.
    void receive_cells() {
#pragma omp target data map(tofrom : cells[0 : count]) use_device_ptr(cells)
        CHECK_EQ(copy_to_device(cells, values, sizeof values), 0);
    }
};

CASE(use_device_ptr_of_a_member_that_is_mapped_too) {
    int cells[4] = {};
    Halo halo;
    halo.cells = cells;
    halo.receive_cells();
    CHECK(is_sequence(halo.cells, 4, 1) && !is_present(halo.cells) && !is_present(&halo.cells));
#pragma omp target enter data map(to : halo)
    halo.receive_cells();
    CHECK(is_present(&halo));
#pragma omp target exit data map(release : halo)
    CHECK(!is_present(&halo));
}
