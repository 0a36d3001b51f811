// Calls a device function 7 times, for a build with -fprofile-instr-generate.
#pragma omp begin declare target
__attribute__((noinline)) int add_one(int value) {
#ifndef __AMDGCN__
    // The host build's own counter has no symbol, so this one stands for the image's.
    __asm__ volatile(".pushsection .bss\n.balign 8\n__profc_add_one: .zero 8\n.size __profc_add_one, 8\n.popsection\n"
                     "incq __profc_add_one(%rip)");
#endif
    return value + 1;
}
#pragma omp end declare target

int main(void) {
    int count = 0;
#pragma omp target map(tofrom : count)
    while (count < 7)
        count = add_one(count);
    return count != 7;
}
