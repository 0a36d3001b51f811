! Fortran: allocatables, array array_sections, derived types and loops. It takes the arguments of support/cases.h.
module cases
  use iso_c_binding, only: c_loc
  use omp_lib
  implicit none

  type :: particles
    integer :: count
    real(8), allocatable :: mass(:)
    integer :: tags(3)
  end type

  integer :: device_counter = 5
  !$omp declare target(device_counter)

  logical :: passed

contains

  subroutine check_condition(condition, description)
    logical, intent(in) :: condition
    character(*), intent(in) :: description
    if (.not. condition) print '(2a)', 'check failed: ', description
    passed = passed .and. condition
  end subroutine

  subroutine scalars_and_fixed_arrays
    integer :: input, output, a(4)
    input = 3
    a = 1
    !$omp target map(to: input) map(from: output) map(tofrom: a)
    output = 2 * input
    a(4) = a(1) + input
    input = 0
    !$omp end target
    call check_condition(input == 3 .and. output == 6, 'scalars')
    call check_condition(all(a == [1, 1, 1, 4]), 'array')
  end subroutine

  subroutine empty_arrays_are_present
    integer, allocatable :: a(:)
    integer :: b(4), length, region_count
    length = 0
    region_count = 0
    allocate(a(length))
    !$omp target enter data map(to: a)
    !$omp target data map(present, tofrom: a, b(1:length))
    !$omp target map(present, tofrom: a) map(tofrom: region_count)
    region_count = region_count + 1 + size(a)
    !$omp end target
    !$omp end target data
    !$omp target exit data map(delete: a)
    call count_region_with_present_dummy(a, region_count)
    call check_condition(region_count == 2, 'the regions ran with an empty array')
  end subroutine

  subroutine count_region_with_present_dummy(dummy, region_count)
    integer :: dummy(:), region_count
    !$omp target data map(present, tofrom: dummy)
    region_count = region_count + 1
    !$omp end target data
  end subroutine

  subroutine allocatable_with_bounds
    integer, allocatable :: a(:)
    integer :: i
    allocate (a(-2:7), source=100)
    !$omp target map(tofrom: a)
    do i = lbound(a, 1), ubound(a, 1)
      a(i) = a(i) + i
    end do
    !$omp end target
    call check_condition(lbound(a, 1) == -2 .and. all(a == [(100 + i, i=-2, 7)]), 'values and bounds')
  end subroutine

  subroutine allocatable_enters_updates_and_exits
    integer, allocatable, target :: a(:, :)
    allocate (a(3, 4), source=1)
    !$omp target enter data map(to: a)
    !$omp target
    a(2, 3) = 5
    !$omp end target
    call check_condition(a(2, 3) == 1, 'the host copy waits for an update')
    !$omp target update from(a)
    call check_condition(a(2, 3) == 5, 'update from')
    a(3, 4) = 6
    !$omp target update to(a)
    a = 0
    !$omp target exit data map(from: a)
    call check_condition(sum(a) == 21, 'exit data')
    call check_condition(omp_target_is_present(c_loc(a), omp_get_default_device()) == 0, 'absent after exit')
  end subroutine

  subroutine allocatable_changes_size
    integer, allocatable :: a(:)
    integer :: n
    do n = 10, 1010, 500
      allocate (a(n), source=0)
      !$omp target map(tofrom: a)
      a(size(a)) = size(a)
      !$omp end target
      call check_condition(a(n) == n .and. sum(a) == n, 'last element')
      deallocate (a)
    end do
  end subroutine

  subroutine array_sections
    integer :: fixed(10), i
    integer, allocatable :: columns(:, :)
    fixed = 0
    allocate (columns(3, 5), source=0)
    !$omp target map(from: fixed(4:6)) map(tofrom: columns(:, 2:3))
    do i = 1, 3
      fixed(3 + i) = i
      columns(i, 3) = i
    end do
    !$omp end target
    call check_condition(all(fixed == [0, 0, 0, 1, 2, 3, 0, 0, 0, 0]), 'fixed array')
    call check_condition(all(columns(:, 3) == [1, 2, 3]) .and. sum(columns) == 6, 'columns')
  end subroutine

  subroutine double_on_device(values)
    integer, intent(inout) :: values(:)
    integer :: i
    !$omp target map(tofrom: values)
    do i = 1, size(values)
      values(i) = 2 * values(i)
    end do
    !$omp end target
  end subroutine

  subroutine assumed_shape_arguments
    integer :: a(6)
    a = 1
    call double_on_device(a)
    call double_on_device(a(2:3))
    call check_condition(all(a == [2, 4, 4, 2, 2, 2]), 'whole array, then a section')
  end subroutine

  subroutine pointer_array
    integer, target :: storage(8)
    integer, pointer :: window(:)
    storage = 0
    window => storage(3:6)
    !$omp target map(tofrom: window)
    window(2) = 9
    !$omp end target
    call check_condition(storage(4) == 9 .and. associated(window, storage(3:6)), 'value and association')
  end subroutine

  subroutine derived_type_members
    type(particles) :: p
    p%count = 2
    p%tags = 0
    !$omp target map(to: p%count) map(tofrom: p%tags)
    p%tags(p%count) = 7
    p%count = 0
    !$omp end target
    call check_condition(p%count == 2 .and. all(p%tags == [0, 7, 0]), 'members')
  end subroutine

  subroutine derived_type_with_an_allocatable
    type(particles) :: p
    p%count = 4
    allocate (p%mass(4), source=1.5d0)
    !$omp target map(tofrom: p%count, p%mass)
    p%mass(p%count) = 2 * p%mass(1)
    p%count = 5
    !$omp end target
    call check_condition(p%count == 5 .and. sum(p%mass) == 7.5d0, 'members')
    !$omp target map(tofrom: p)
    p%mass(1) = 0
    !$omp end target
    call check_condition(sum(p%mass) == 6, 'whole object')
  end subroutine

  subroutine module_variable
    device_counter = 100
    !$omp target
    device_counter = device_counter + 1
    !$omp end target
    !$omp target update from(device_counter)
    call check_condition(device_counter == 6, 'starts from the initializer')
  end subroutine

  subroutine teams_distribute_parallel_do
    integer, allocatable :: visits(:)
    integer :: i
    allocate (visits(1000), source=0)
    !$omp target teams distribute parallel do map(tofrom: visits)
    do i = 1, 1000
      visits(i) = visits(i) + 1
    end do
    call check_condition(all(visits == 1), 'each index once')
  end subroutine

  subroutine separate_teams_distribute_and_parallel_do
    integer :: visits(20, 30), i, j
    visits = 0
    !$omp target teams distribute map(tofrom: visits)
    do j = 1, 30
      !$omp parallel do
      do i = 1, 20
        visits(i, j) = visits(i, j) + 1
      end do
    end do
    call check_condition(all(visits == 1), 'each index once')
  end subroutine

  subroutine loop_with_a_wide_index
    integer :: visits(100)
    integer(8) :: i
    visits = 0
    !$omp target parallel do map(tofrom: visits)
    do i = 1, 100
      visits(i) = visits(i) + 1
    end do
    call check_condition(all(visits == 1), 'each index once')
  end subroutine

  subroutine teams_reduction
    integer :: total, i
    total = 7
    !$omp target teams distribute parallel do reduction(+: total) map(tofrom: total)
    do i = 1, 1000
      total = total + i
    end do
    call check_condition(total == 500507, 'sum')
  end subroutine

  subroutine deferred_regions_follow_their_dependences
    integer :: a(2), i
    a = 0
    do i = 1, 20
      !$omp target map(tofrom: a) depend(inout: a) nowait
      a(1) = 2 * a(1) + 1
      !$omp end target
    end do
    !$omp task depend(inout: a) shared(a)
    a(2) = a(1) + 1
    !$omp end task
    !$omp taskwait
    call check_condition(a(2) == 2**20, 'order')
  end subroutine
end module

program fortran
  use cases
  implicit none
  logical :: all_passed = .true.

  call process_case('scalars_and_fixed_arrays', scalars_and_fixed_arrays)
  call process_case('allocatable_with_bounds', allocatable_with_bounds)
  call process_case('allocatable_enters_updates_and_exits', allocatable_enters_updates_and_exits)
  call process_case('allocatable_changes_size', allocatable_changes_size)
  call process_case('array_sections', array_sections)
  call process_case('assumed_shape_arguments', assumed_shape_arguments)
  call process_case('pointer_array', pointer_array)
  call process_case('derived_type_members', derived_type_members)
  call process_case('derived_type_with_an_allocatable', derived_type_with_an_allocatable)
  call process_case('module_variable', module_variable)
  call process_case('teams_distribute_parallel_do', teams_distribute_parallel_do)
  call process_case('separate_teams_distribute_and_parallel_do', separate_teams_distribute_and_parallel_do)
  call process_case('loop_with_a_wide_index', loop_with_a_wide_index)
  call process_case('empty_arrays_are_present', empty_arrays_are_present)
  call process_case('teams_reduction', teams_reduction)
  call process_case('deferred_regions_follow_their_dependences', deferred_regions_follow_their_dependences)
  if (.not. all_passed) stop 1

contains

  logical function has_argument(expected)
    character(*), intent(in) :: expected
    character(64) :: argument
    integer :: i
    has_argument = .false.
    do i = 1, command_argument_count()
      call get_command_argument(i, argument)
      has_argument = has_argument .or. argument == expected
    end do
  end function

  subroutine process_case(name, run_case)
    character(*), intent(in) :: name
    procedure(array_sections) :: run_case
    if (has_argument('--list')) then
      print '(a)', name
    else if (command_argument_count() == 0 .or. has_argument(name)) then
      passed = .true.
      call run_case
      print '(3a)', trim(merge('ok    ', 'FAILED', passed)), ' ', name
      all_passed = all_passed .and. passed
    end if
  end subroutine
end program
