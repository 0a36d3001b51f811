// Struct members, pointer attachment, and the clauses that return or accept device addresses.
#include "../support/cases.h"
#include "../support/device.h"

struct vector {
    int length;
    int *data;
    int tail;
};

CASE(whole_struct) {
    struct vector v = {1, NULL, 2};
#pragma omp target map(tofrom : v)
    v.tail += v.length;
    CHECK_EQ(v.tail, 3);
}

CASE(members_move_by_their_own_map_types) {
    struct {
        int before, in, skipped, out, after;
    } s = {1, 2, 3, 4, 5};
#pragma omp target map(to : s.in) map(from : s.out)
    {
        s.out = s.in * 10;
        s.in = 0;
    }
    CHECK(s.before == 1 && s.in == 2 && s.skipped == 3 && s.out == 20 && s.after == 5);
    CHECK(!is_present(&s.in));
}

CASE(members_of_a_present_struct_are_not_copied) {
    struct vector v = {1, NULL, 2};
#pragma omp target data map(tofrom : v)
    {
        v.length = 100;
#pragma omp target map(tofrom : v.length, v.tail)
        v.tail += v.length;
        CHECK_EQ(v.tail, 2);
    }
    CHECK(v.length == 1 && v.tail == 3);
}

CASE(members_enter_and_exit) {
    struct vector v = {1, NULL, 2};
#pragma omp target enter data map(to : v.length, v.tail)
    CHECK_EQ(get_device_int(&v.tail), 2);
    set_device_int(&v.length, 3);
#pragma omp target exit data map(from : v.length, v.tail)
    CHECK_EQ(v.length, 3);
    CHECK(!is_present(&v.length) && !is_present(&v.tail));
}

CASE(member_pointer_is_attached) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target map(tofrom : v, v.data[0 : 4])
    fill_sequence(v.data, v.length, 1);
    CHECK(is_sequence(a, 4, 1));
    CHECK(v.data == a);
    CHECK(!is_present(&v) && !is_present(a));
}

CASE(attachment_keeps_the_section_offset) {
    int a[16] = {0};
    struct vector v = {16, a, 0};
#pragma omp target data map(to : v) map(tofrom : v.data[8 : 4])
    {
        CHECK((int *)get_device_pointer(&v.data) + 8 == get_mapped_ptr(&a[8]));
#pragma omp target
        v.data[9] = 1;
        CHECK_EQ(a[9], 0);
    }
    CHECK_EQ(a[9], 1);
}

CASE(pointee_mapped_after_its_struct) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v.data[0 : 4])
    CHECK(get_device_pointer(&v.data) == get_mapped_ptr(a));
#pragma omp target
    v.data[3] = 1;
#pragma omp target exit data map(from : v.data[0 : 4])
    CHECK(is_present(&v) && !is_present(a));
#pragma omp target exit data map(release : v)
    CHECK(!is_present(&v));
    CHECK_EQ(a[3], 1);
}

CASE(struct_mapped_after_its_pointee) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target data map(to : a)
#pragma omp target data map(to : v, v.data[0 : 4])
    CHECK(get_device_pointer(&v.data) == get_mapped_ptr(a));
}

CASE(pointer_is_attached_again_to_new_data) {
    int first[2] = {1, 1}, second[2] = {2, 2};
    struct vector v = {2, NULL, 0};
#pragma omp target data map(to : v)
    for (int iteration = 0; iteration < 4; iteration++) {
        int observed = 0;
        v.data = iteration % 2 ? second : first;
#pragma omp target map(to : v.data[0 : 2]) map(from : observed)
        observed = v.data[1];
        CHECK_EQ(observed, 1 + iteration % 2);
    }
}

CASE(update_from_keeps_the_host_pointer) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target data map(to : v, v.data[0 : 4])
    {
        set_device_int(&v.length, 8);
        set_device_int(&v.tail, 9);
#pragma omp target update from(v)
        CHECK(v.length == 8 && v.data == a && v.tail == 9);
    }
}

CASE(update_to_keeps_the_device_pointer) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target data map(to : v, v.data[0 : 4])
    {
        v.tail = 9;
#pragma omp target update to(v)
        CHECK_EQ(get_device_int(&v.tail), 9);
        CHECK(get_device_pointer(&v.data) == get_mapped_ptr(a));
    }
}

CASE(always_keeps_both_pointers) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target data map(to : v, v.data[0 : 4])
    {
#pragma omp target data map(always, tofrom : v)
        CHECK(get_device_pointer(&v.data) == get_mapped_ptr(a));
        CHECK(v.data == a);
    }
}

CASE(copy_back_keeps_a_host_pointer_that_changed) {
    int a[4] = {0}, other[4];
    struct vector v = {4, a, 0};
#pragma omp target enter data map(to : v, v.data[0 : 4])
    v.data = other;
#pragma omp target update from(v)
    CHECK(v.data == other);
#pragma omp target exit data map(from : v)
    CHECK(v.data == other);
#pragma omp target exit data map(release : a)
}

CASE(unattached_pointer_is_plain_data) {
    int a[4];
    struct vector v = {4, a, 0};
#pragma omp target map(tofrom : v)
    v.data += 2;
    CHECK(v.data == a + 2);
}

CASE(attachments_end_with_their_mapping) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target data map(to : v, v.data[0 : 4])
    CHECK(get_device_pointer(&v.data) == get_mapped_ptr(a));
#pragma omp target map(tofrom : v)
    v.data = NULL;
    CHECK(v.data == NULL);
}

CASE(three_pointers_in_one_struct) {
    int x[3] = {1, 2, 3}, y[3] = {10, 20, 30}, z[3] = {0};
    struct {
        int *x, *y, *z;
    } s = {x, y, z};
#pragma omp target map(tofrom : s) map(to : s.x[0 : 3], s.y[0 : 3]) map(from : s.z[0 : 3])
    for (int i = 0; i < 3; i++)
        s.z[i] = s.x[i] + s.y[i];
    CHECK(z[0] == 11 && z[2] == 33);
    CHECK(s.x == x && s.y == y && s.z == z);
}

CASE(chain_of_two_pointers) {
    int a[4] = {0};
    struct vector inner = {4, a, 0};
    struct {
        struct vector *inner;
    } outer = {&inner};
#pragma omp target enter data map(to : outer)
#pragma omp target enter data map(to : outer.inner[0 : 1])
#pragma omp target enter data map(to : inner.data[0 : 4])
#pragma omp target
    fill_sequence(outer.inner->data, outer.inner->length, 1);
    CHECK_EQ(a[0], 0);
#pragma omp target exit data map(from : inner.data[0 : 4])
#pragma omp target exit data map(from : outer.inner[0 : 1])
#pragma omp target exit data map(from : outer)
    CHECK(!is_present(&outer) && !is_present(&inner) && !is_present(a));
    CHECK(is_sequence(a, 4, 1));
    CHECK(outer.inner == &inner && inner.data == a);
}

// Only list items are counted, though older compilers also list the struct that holds a section's pointer.
CASE(mapping_a_pointee_does_not_count_its_struct) {
    int a[4] = {0};
    struct vector v = {4, a, 0};
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v.data[0 : 4])
    set_device_int(&v.tail, 5);
#pragma omp target exit data map(from : v, a)
    CHECK(v.tail == 5 && !is_present(&v) && !is_present(a));
#pragma omp target enter data map(to : v, v.data[0 : 4])
#pragma omp target exit data map(delete : v.data[0 : 4])
    CHECK(is_present(&v) && !is_present(a));
#pragma omp target exit data map(release : v)
    CHECK(!is_present(&v));
}

CASE(array_of_structs_attached_one_by_one) {
    enum { COUNT = 200 };
    int values[COUNT];
    struct vector vectors[COUNT];
    fill_sequence(values, COUNT, 0);
    for (int i = 0; i < COUNT; i++)
        vectors[i] = (struct vector){1, &values[i], 0};
#pragma omp target enter data map(to : vectors)
    for (int i = 0; i < COUNT; i++) {
#pragma omp target enter data map(to : vectors[i].data[0 : 1])
    }
    memset(values, 0, sizeof values);
#pragma omp target
    for (int i = 0; i < COUNT; i++)
        vectors[i].tail = vectors[i].data[0];
#pragma omp target update from(vectors)
    for (int i = 0; i < COUNT; i++) {
        CHECK(vectors[i].tail == i && vectors[i].data == &values[i]);
#pragma omp target exit data map(release : vectors[i].data[0 : 1])
    }
#pragma omp target exit data map(release : vectors)
    CHECK(!is_present(vectors) && !is_present(values));
}

CASE(captured_pointer_finds_present_data) {
    int a[8] = {0}, *inside = &a[5];
#pragma omp target data map(tofrom : a)
    {
#pragma omp target
        inside[-1] = 1;
        CHECK_EQ(a[4], 0);
    }
    CHECK_EQ(a[4], 1);
}

CASE(captured_pointer_finds_a_section_above_it) {
    int a[32] = {0}, *p = a;
#pragma omp target data map(tofrom : p[10 : 5])
    {
#pragma omp target
        p[12] = 1;
        CHECK_EQ(a[12], 0);
    }
    CHECK_EQ(a[12], 1);
}

CASE(unmatched_pointers_keep_their_values) {
    int x = 0, *unmapped = &x, *null = NULL;
    uintptr_t observed[2] = {1, 1};
#pragma omp target map(from : observed)
    {
        observed[0] = (uintptr_t)unmapped;
        observed[1] = (uintptr_t)null;
    }
    CHECK_EQ(observed[0], &x);
    CHECK_EQ(observed[1], 0);
}

CASE(use_device_ptr_gives_the_device_address) {
    int a[8] = {0}, *p = a, *observed = NULL;
#pragma omp target data map(tofrom : p[2 : 4]) use_device_ptr(p)
    {
        observed = p;
        CHECK(observed + 2 == get_mapped_ptr(&a[2]));
#pragma omp target is_device_ptr(p)
        p[3] = 1;
    }
    CHECK(observed != a);
    CHECK_EQ(a[3], 1);
}

static int *global_pointer;

// The construct's end is given the device address in place of the pointer's own.
CASE(use_device_ptr_of_a_global_pointer_that_is_mapped_too) {
    int a[8] = {0};
    global_pointer = a;
#pragma omp target data map(tofrom : global_pointer[0 : 8]) use_device_ptr(global_pointer)
    CHECK_EQ(copy_to_device(global_pointer + 3, &(int){7}, sizeof(int)), 0);
    CHECK(a[3] == 7 && !is_present(a) && !is_present(&global_pointer));
}

CASE(use_device_ptr_of_present_data) {
    int a[8] = {0}, *p = &a[4];
#pragma omp target data map(to : a)
#pragma omp target data use_device_ptr(p)
    CHECK(p == get_mapped_ptr(&a[4]));
    CHECK(!is_present(a));
}

CASE(use_device_ptr_of_absent_data_keeps_its_value) {
    int x = 0, *p = &x;
#pragma omp target data use_device_ptr(p)
    CHECK(p == &x);
}

CASE(use_device_addr_gives_the_device_copy) {
    int a[4] = {0}, *host = a;
#pragma omp target data map(to : a)
#pragma omp target data use_device_addr(a)
    CHECK(a != host && a == get_mapped_ptr(host));
}

// clang 16 gives the kernel a private copy of the array.
#if __clang_major__ > 16
CASE(has_device_addr_inside_use_device_addr) {
    int a[4] = {0}, *host = a;
#pragma omp target data map(tofrom : a)
#pragma omp target data use_device_addr(a)
    {
#pragma omp target has_device_addr(a)
        a[2] = 1;
        CHECK_EQ(host[2], 0);
    }
    CHECK_EQ(a[2], 1);
}
#endif

// Clang lists these members behind one pointer as separate pointees.
CASE(members_behind_one_pointer_share_a_mapping) {
    struct account {
        long identifier, balance, history[32], transfer_count;
    } accounts[3] = {{0, 100, {0}, 2}, {1}, {2, 500, {0}, 7}};
    struct {
        struct account *source, *destination;
    } storage = {&accounts[2], &accounts[0]}, *transfer = &storage;
#pragma omp target map(to : transfer[0 : 1])                                                                           \
    map(tofrom : transfer->source->balance, transfer->destination->balance, transfer->source->transfer_count)
    {
        transfer->source->balance -= 25;
        transfer->source->transfer_count += 1;
        transfer->destination->balance += 25;
    }
    CHECK(accounts[2].balance == 475 && accounts[2].transfer_count == 8 && accounts[0].balance == 125);
    CHECK(transfer->source == &accounts[2] && !omp_target_is_present(&accounts[2].balance, omp_get_default_device()));
}

CASE(members_behind_one_pointer_in_data_constructs) {
    struct record {
        long first, padding[32], last;
    } record = {1, {0}, 2};
    struct {
        struct record *record;
    } holder = {&record};
    long distance = 0;
    int device = omp_get_default_device();
#pragma omp target data map(tofrom : holder.record->first, holder.record->last)
    distance = (char *)omp_get_mapped_ptr(&record.last, device) - (char *)omp_get_mapped_ptr(&record.first, device);
    CHECK_EQ(distance, (char *)&record.last - (char *)&record.first);
    CHECK(!omp_target_is_present(&record.first, device) && !omp_target_is_present(&record.last, device));
}
