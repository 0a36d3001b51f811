// Heat diffusion on a rod that is partitioned among MPI ranks. Each rank keeps its partition on its own device, and
// exchanges only the two boundary cells with its neighbours, through the host.
//
//   mpirun -n 4 offramp run --device-per-rank -- ./mpi_halo
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELL_COUNT = 240000, STEP_COUNT = 100 };

// Cells 0 and n + 1 are the halo: copies of the neighbours' end cells.
static void exchange_halo(double *rod, int n, int left, int right) {
#pragma omp target update from(rod[1])
#pragma omp target update from(rod[n])
    MPI_Sendrecv(&rod[1], 1, MPI_DOUBLE, left, 0, &rod[n + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(&rod[n], 1, MPI_DOUBLE, right, 1, &rod[0], 1, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#pragma omp target update to(rod[0])
#pragma omp target update to(rod[n + 1])
}

static void relax_cells(const double *from, double *to, int n) {
#pragma omp target teams distribute parallel for
    for (int i = 1; i <= n; i++)
        to[i] = (from[i - 1] + 2 * from[i] + from[i + 1]) / 4;
}

int main(int argc, char **argv) {
    int rank, rank_count;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);

    // The boundary is periodic, so every rank has two neighbours.
    int left = (rank + rank_count - 1) % rank_count, right = (rank + 1) % rank_count;
    int first = (long)CELL_COUNT * rank / rank_count, n = (long)CELL_COUNT * (rank + 1) / rank_count - first;
    double *rod = calloc(n + 2, sizeof *rod), *next = calloc(n + 2, sizeof *next);
    if (!rod || !next)
        MPI_Abort(MPI_COMM_WORLD, 1);
    for (int i = 1; i <= n; i++)
        rod[i] = (first + i - 1) % 97;

#pragma omp target data map(tofrom : rod[0 : n + 2]) map(alloc : next[0 : n + 2])
    for (int step = 0; step < STEP_COUNT; step += 2) {
        exchange_halo(rod, n, left, right);
        relax_cells(rod, next, n);
        exchange_halo(next, n, left, right);
        relax_cells(next, rod, n);
    }

    // Integer addition is associative, so the checksum does not depend on the number of ranks.
    long long local_sum = 0, checksum;
    for (int i = 1; i <= n; i++)
        local_sum += (long long)(rod[i] * rod[i] * 1000);
    MPI_Reduce(&local_sum, &checksum, 1, MPI_LONG_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    printf("rank %d: %d cells on device %d\n", rank, n, omp_get_default_device());
    if (rank == 0)
        printf("checksum %lld\n", checksum);
    free(rod);
    free(next);
    MPI_Finalize();
}
