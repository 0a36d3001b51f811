! Two defects: `coefficients` is mapped with `alloc`, and `weights` is deallocated while it is mapped.
program names
  implicit none
  integer, parameter :: element_count = 1000
  real(8), allocatable :: coefficients(:), results(:), weights(:)
  integer :: i
  allocate(coefficients(element_count), results(element_count), weights(element_count))
  coefficients = 2
  !$omp target data map(alloc: coefficients) map(from: results)
  !$omp target teams distribute parallel do
  do i = 1, element_count
    results(i) = coefficients(i) * i
  end do
  !$omp end target data
  !$omp target enter data map(alloc: weights)
  deallocate(weights)
end program
