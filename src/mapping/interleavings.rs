//! Explores schedules of threads that map the same data, on a real CPU device.

use super::{Construct, DataEnvironment, Scope};
use crate::abi::{Argument, MapType};
use crate::address::{Direction, HostAddr};
use crate::backend::Platform;
use crate::device::{Device, Queue};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::{self, yield_now};

const TOFROM: MapType = MapType::TO.union(MapType::FROM);

fn explore_schedules(scenario: fn(&'static DataEnvironment)) {
    let run = move || {
        let device = Device::start_device(0, &*Platform::Host.discover_devices().unwrap()[0]).unwrap();
        let environment: &DataEnvironment = Box::leak(Box::new(DataEnvironment::new(device)));
        scenario(environment);
        assert!(environment.list_mappings().is_empty(), "a mapping leaked");
        environment.device.empty_cache().unwrap();
    };
    let config = || {
        let mut config = shuttle::Config::new();
        (config.silence_warnings, config.stack_size) = (true, 1 << 20);
        config
    };
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, 1000), config()).run(run);
    shuttle::Runner::new(PctScheduler::new_from_seed(2, 3, 500), config()).run(run);
}

fn run_concurrently(threads: usize, work: impl Fn(usize) + Copy + Send + 'static) {
    let handles: Vec<_> = (0..threads).map(|index| thread::spawn(move || work(index))).collect();
    handles.into_iter().for_each(|handle| handle.join().unwrap());
}

fn allocate_words<const N: usize>(values: [usize; N]) -> usize {
    Box::leak(Box::new(values)).as_mut_ptr() as usize
}

fn get_word(address: usize, index: usize) -> &'static mut usize {
    // SAFETY: the scheduler runs one thread at a time, and the tests pass only addresses of enough words.
    unsafe { &mut *(address as *mut usize).add(index) }
}

fn create_construct(items: &[(usize, usize, usize, MapType)]) -> Construct {
    let mut construct = Construct::default();
    for &(base, begin, words, kind) in items {
        let argument = Argument { base, begin, size: 8 * words as i64, kind, name: Default::default(), mapper: None };
        // SAFETY: the items are leaked arrays.
        unsafe { construct.add_argument(argument, Some(0)) }.unwrap();
    }
    construct
}

/// A target region that passes `kernel` its first item's device address. `private` is how a GPU runs one.
fn run_region(environment: &'static DataEnvironment, mut construct: Construct, private: bool, kernel: impl Fn(usize)) {
    let mut queue = Queue::new(&environment.device);
    construct.map_items(environment, Scope::Region).unwrap();
    yield_now();
    // SAFETY: the mappings are counted.
    unsafe { construct.enqueue_transfers(&mut queue, Direction::ToDevice) }.unwrap();
    if !private {
        construct.publish_mappings(Scope::Region);
    }
    kernel(construct.iter_outputs().next().unwrap().1);
    yield_now();
    construct.end_region(environment, &mut queue, Default::default()).unwrap();
}

#[test]
fn kernels_run_after_the_upload_and_before_the_download() {
    explore_schedules(|environment| {
        let array = allocate_words([7, 8, 9]);
        run_concurrently(3, move |index| {
            let items = create_construct(&[(array, array, 3, TOFROM)]);
            run_region(environment, items, index == 0, |device| *get_word(device, index) += 10);
        });
        assert_eq!([0, 1, 2].map(|index| *get_word(array, index)), [17, 18, 19]);
    });
}

#[test]
fn a_kernel_never_sees_a_host_pointer() {
    explore_schedules(|environment| {
        let data = allocate_words([1, 2]);
        let base_pointer = allocate_words([2, data]);
        let member = MapType::from_bits_retain(1 << 48) | MapType::PTR_AND_OBJ | TOFROM;
        // With the struct present, only the attachment keeps one thread from running ahead of the other.
        create_construct(&[(base_pointer, base_pointer, 2, MapType::TO)])
            .enter_data(environment, &mut Queue::new(&environment.device))
            .unwrap();
        run_concurrently(2, move |index| {
            let items =
                create_construct(&[(base_pointer, base_pointer, 2, TOFROM), (base_pointer + 8, data, 2, member)]);
            run_region(environment, items, index == 0, |device| {
                assert_eq!(
                    Some(*get_word(device, 1)),
                    environment.table.read().get_attachment(HostAddr(base_pointer + 8)).map(|a| a.0)
                );
                assert_ne!(*get_word(device, 1), data);
                *get_word(*get_word(device, 1), index) += 10;
            });
        });
        create_construct(&[(base_pointer, base_pointer, 2, MapType::FROM)])
            .exit_data(environment, &mut Queue::new(&environment.device))
            .unwrap();
        assert_eq!([*get_word(base_pointer, 1), *get_word(data, 0), *get_word(data, 1)], [data, 11, 12]);
    });
}

#[test]
fn only_the_last_reference_of_any_construct_copies_back() {
    explore_schedules(|environment| {
        let (first, second) = (allocate_words([1, 1]), allocate_words([2, 2]));
        run_concurrently(2, move |index| {
            // In opposite orders, which would deadlock if a construct held one mapping while it waited for another.
            let (a, b) = if index == 0 { (first, second) } else { (second, first) };
            let items = || create_construct(&[(a, a, 2, TOFROM), (b, b, 2, TOFROM)]);
            if index == 1 {
                items().enter_data(environment, &mut Queue::new(&environment.device)).unwrap();
            }
            run_region(environment, items(), false, |device| *get_word(device, index) += 10);
            if index == 1 {
                items().exit_data(environment, &mut Queue::new(&environment.device)).unwrap();
            }
        });
        assert_eq!(
            [*get_word(first, 0), *get_word(first, 1), *get_word(second, 0), *get_word(second, 1)],
            [11, 1, 2, 12]
        );
    });
}
