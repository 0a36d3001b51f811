//! Asks Linux (6.7 and later) which host pages were written, so that the other pages need no comparison.
//!
//! Asynchronous write protection resolves its faults in the kernel: it sends no signal and does not affect system calls.

use crate::address::PAGE_SIZE;
use crate::os::pages::get_page_start;
use linux_raw_sys::general::{self as linux, page_region, pm_scan_arg, uffdio_api, uffdio_range, uffdio_register};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

/// Below this size a comparison is as fast as the system call.
const MIN_TRACKED_SIZE: usize = 8 * PAGE_SIZE;
/// Each range splits a virtual memory area in three.
const MAX_RANGE_COUNT: usize = 2048;
/// From linux/fs.h.
const PAGEMAP_SCAN: u32 = libc::_IOWR::<pm_scan_arg>(b'f' as u32, 16) as u32;

struct TrackerFiles {
    userfaultfd: File,
    pagemap: File,
}

#[derive(Default)]
pub struct DirtyPageTracker {
    files: OnceCell<Option<TrackerFiles>>,
    /// The end and the owner of each range, by its start. A query resets the dirty bits, so a page has one owner.
    ranges: BTreeMap<usize, (usize, usize)>,
}

/// # Safety
/// `argument` must be the struct that `request` takes, and each buffer that it points to must be writable.
unsafe fn call_ioctl<T>(file: &File, request: u32, argument: &mut T) -> Option<usize> {
    // SAFETY: `argument` suits `request`.
    usize::try_from(unsafe { libc::ioctl(file.as_raw_fd(), request.into(), &raw mut *argument) }).ok()
}

fn open_files() -> Option<TrackerFiles> {
    let flags = libc::O_CLOEXEC | linux::UFFD_USER_MODE_ONLY as i32;
    // SAFETY: the call accesses no memory.
    let descriptor = unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } as i32;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let userfaultfd = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
    let features = (linux::UFFD_FEATURE_WP_UNPOPULATED | linux::UFFD_FEATURE_WP_ASYNC).into();
    // SAFETY: the request takes this struct.
    unsafe {
        call_ioctl(&userfaultfd, UFFDIO_API, &mut uffdio_api { api: linux::UFFD_API.into(), features, ioctls: 0 })
    }?;
    Some(TrackerFiles { userfaultfd, pagemap: File::open("/proc/self/pagemap").ok()? })
}

fn get_whole_pages(host: &Range<usize>) -> Range<usize> {
    host.start.next_multiple_of(PAGE_SIZE)..get_page_start(host.end)
}

fn to_uffdio_range(pages: &Range<usize>) -> uffdio_range {
    uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}

impl DirtyPageTracker {
    /// The parts of `host` that may have been written since the last query by `owner`. `None` stands for all of it.
    pub fn take_dirty_ranges(&mut self, owner: usize, host: Range<usize>) -> Option<Vec<Range<usize>>> {
        let pages = Some(get_whole_pages(&host)).filter(|pages| pages.len() >= MIN_TRACKED_SIZE)?;
        let files = self.files.get_or_init(open_files).as_ref()?;
        match self.ranges.range(..pages.end).next_back().filter(|(_, (end, _))| *end > pages.start) {
            Some((_, &(_, other_owner))) if other_owner != owner => return None,
            Some(_) => {}
            None if self.ranges.len() == MAX_RANGE_COUNT => return None,
            None => {
                let (range, mode) = (to_uffdio_range(&pages), linux::UFFDIO_REGISTER_MODE_WP.into());
                // SAFETY: the request takes this struct.
                unsafe {
                    call_ioctl(&files.userfaultfd, UFFDIO_REGISTER, &mut uffdio_register { range, mode, ioctls: 0 })
                }?;
                self.ranges.insert(pages.start, (pages.end, owner));
            }
        }
        let mut regions = [page_region { start: 0, end: 0, categories: 0 }; 32];
        let mut scan = pm_scan_arg {
            size: size_of::<pm_scan_arg>() as u64,
            flags: (linux::PM_SCAN_WP_MATCHING | linux::PM_SCAN_CHECK_WPASYNC).into(),
            start: pages.start as u64,
            end: pages.end as u64,
            walk_end: 0,
            vec: regions.as_mut_ptr() as u64,
            vec_len: regions.len() as u64,
            max_pages: 0,
            category_inverted: 0,
            category_mask: linux::PAGE_IS_WRITTEN.into(),
            category_anyof_mask: 0,
            return_mask: linux::PAGE_IS_WRITTEN.into(),
        };
        let mut dirty_ranges = vec![host.start..pages.start, pages.end..host.end];
        while scan.start < scan.end {
            // SAFETY: the request takes this struct, whose buffer is `regions`.
            let count = unsafe { call_ioctl(&files.pagemap, PAGEMAP_SCAN, &mut scan) }?;
            dirty_ranges.extend(regions[..count].iter().map(|region| region.start as usize..region.end as usize));
            scan.start = scan.walk_end;
        }
        Some(dirty_ranges)
    }

    pub fn untrack_range(&mut self, owner: usize, host: Range<usize>) {
        let pages = get_whole_pages(&host);
        if let Some(Some(files)) = self.files.get()
            && self.ranges.get(&pages.start) == Some(&(pages.end, owner))
        {
            self.ranges.remove(&pages.start);
            // SAFETY: the request takes this struct.
            unsafe { call_ioctl(&files.userfaultfd, UFFDIO_UNREGISTER, &mut to_uffdio_range(&pages)) };
        }
    }
}
