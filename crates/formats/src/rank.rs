//! Which process of a parallel job this is, as its launcher says.

/// Open MPI, MPICH and Slurm, in that order, since an MPI launcher may run inside a Slurm step.
const VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

pub fn get_rank() -> Option<u32> {
    VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}
