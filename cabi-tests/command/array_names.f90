! Allocatable arrays, of which `implicit_results` appears in no clause.
program array_names
  implicit none
  integer, parameter :: element_count = 1000
  real(8), allocatable :: coefficients(:), implicit_results(:)
  integer :: i
  allocate(coefficients(element_count), implicit_results(element_count))
  coefficients = 2
  !$omp target data map(to: coefficients)
  !$omp target teams distribute parallel do
  do i = 1, element_count
    implicit_results(i) = coefficients(i) * i
  end do
  !$omp end target data
end program
