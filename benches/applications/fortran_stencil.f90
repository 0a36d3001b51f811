! Heat diffusion in a cube, on allocatable arrays; the size is its side. An iteration is a seven-point stencil and a
! copy back. It implements the interface of application.h, for the CPU device only.
module fortran_stencil
  use iso_c_binding, only: c_int, c_long, c_double
  use omp_lib, only: omp_is_initial_device
  implicit none
  private

  real(c_double), parameter :: pi = acos(-1d0), diffusivity = 0.001d0
  ! The grids have a fixed boundary of one cell.
  real(c_double), allocatable :: current(:, :, :), next(:, :, :), mode_shape(:)
  integer :: side
  integer(c_long) :: step_count

contains

  subroutine create_state(requested_side) bind(c)
    integer(c_int), value :: requested_side
    integer :: i, j, k
    logical :: on_host

    !$omp target map(from: on_host)
    on_host = omp_is_initial_device()
    !$omp end target
    if (on_host) error stop 'fortran_stencil: a target region ran on the host'

    side = requested_side
    step_count = 0
    allocate(current(0:side + 1, 0:side + 1, 0:side + 1), next(0:side + 1, 0:side + 1, 0:side + 1), source=1d0)
    mode_shape = [(sin(pi * i / (side + 1)), i = 1, side)]
    do k = 1, side
      do j = 1, side
        current(1:side, j, k) = 1 + mode_shape * mode_shape(j) * mode_shape(k)
      end do
    end do
    !$omp target enter data map(to: current, next)
  end subroutine

  subroutine advance_grid(u, v, n)
    integer, value :: n
    real(c_double), intent(inout) :: u(0:n + 1, 0:n + 1, 0:n + 1), v(0:n + 1, 0:n + 1, 0:n + 1)
    integer :: i, j, k

    !$omp target teams distribute parallel do collapse(2) private(i)
    do k = 1, n
      do j = 1, n
        do i = 1, n
          v(i, j, k) = u(i, j, k) + diffusivity * (u(i - 1, j, k) + u(i + 1, j, k) + u(i, j - 1, k) + u(i, j + 1, k) &
                                                   + u(i, j, k - 1) + u(i, j, k + 1) - 6 * u(i, j, k))
        end do
      end do
    end do
    !$omp target teams distribute parallel do collapse(2) private(i)
    do k = 1, n
      do j = 1, n
        do i = 1, n
          u(i, j, k) = v(i, j, k)
        end do
      end do
    end do
  end subroutine

  subroutine run_iterations(iteration_count) bind(c)
    integer(c_long), value :: iteration_count
    integer(c_long) :: iteration

    do iteration = 1, iteration_count
      call advance_grid(current, next, side)
    end do
    step_count = step_count + iteration_count
    !$omp target update from(current(1:1, 1:1, 1:1))
  end subroutine

  ! The initial perturbation is an eigenmode of the stencil, so it decays by a known factor in each step.
  subroutine verify_and_destroy_state() bind(c)
    real(c_double) :: amplitude
    integer :: j, k

    !$omp target exit data map(from: current) map(release: next)
    amplitude = (1 - 12 * diffusivity * sin(pi / (2 * (side + 1)))**2)**step_count
    do k = 1, side
      do j = 1, side
        if (all(abs(current(1:side, j, k) - 1 - amplitude * mode_shape * mode_shape(j) * mode_shape(k)) < 1d-10)) cycle
        error stop 'fortran_stencil: wrong result: current differs from the exact solution by more than 1e-10'
      end do
    end do
    deallocate(current, next, mode_shape)
  end subroutine
end module
