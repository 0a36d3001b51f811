// A halo exchange between MPI ranks.
#include "variants.h"
#include <mpi.h>

enum { CAPACITY = 8 * N };

static double send_buffer[CAPACITY], receive_buffer[CAPACITY];

// The whole buffer is sent, although kernels pack and unpack only a prefix.
CASE(halo_is_sent_without_an_update) {
    int rank, rank_count;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    int neighbor = (rank + 1) % rank_count;
#pragma omp target data map(alloc : send_buffer, receive_buffer)
    for (int step = 1; step <= 5; step++) {
        MPI_Request request;
        MPI_Irecv(receive_buffer, CAPACITY, MPI_DOUBLE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
#pragma omp target teams distribute parallel for
        for (int i = 0; i < N; i++)
            send_buffer[i] = step;
        MPI_Send(send_buffer, CAPACITY, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
#pragma omp target update from(send_buffer) if (!BUG)
        MPI_Send(send_buffer, CAPACITY, MPI_DOUBLE, neighbor, 0, MPI_COMM_WORLD); // expect: stale-host-read send_buffer
        MPI_Wait(&request, MPI_STATUS_IGNORE);
#pragma omp target update to(receive_buffer)
        double last = 0;
#pragma omp target map(from : last)
        last = receive_buffer[N - 1];
        CHECK(BUG || last == step);
    }
    MPI_Finalize();
}
