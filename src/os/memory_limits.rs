//! The limits that the system puts on this process's memory.

use crate::address::PAGE_SIZE;
use once_cell::race::OnceBox;
use std::fs::read_to_string;
use std::path::Path;

/// The bytes that the process may still map under `RLIMIT_AS` and `RLIMIT_DATA`, if either is set.
pub fn get_address_space_headroom() -> Option<usize> {
    let get_headroom = |(resource, statm_column): (_, usize)| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is writable.
        unsafe { libc::getrlimit(resource, &mut limit) };
        let limit_bytes = (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as usize)?;
        let used_pages: usize = read_to_string("/proc/self/statm").ok()?.split(' ').nth(statm_column)?.parse().ok()?;
        Some(limit_bytes.saturating_sub(used_pages * PAGE_SIZE))
    };
    [(libc::RLIMIT_AS, 0), (libc::RLIMIT_DATA, 5)].into_iter().filter_map(get_headroom).min()
}

/// The lowest memory limit of the process's control group and its ancestors, in bytes. It is read once.
pub fn get_cgroup_limit() -> Option<usize> {
    static LIMIT: OnceBox<Option<usize>> = OnceBox::new();
    let read_limit = || find_cgroup_limit(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").ok()?);
    *LIMIT.get_or_init(|| Box::new(read_limit()))
}

/// `membership` is the text of `/proc/self/cgroup`. In a container only the last directories of its paths may exist.
fn find_cgroup_limit(mount_point: &Path, membership: &str) -> Option<usize> {
    let find_limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file_names) = if controllers.is_empty() {
            (mount_point.into(), &["memory.max", "memory.high"][..])
        } else if controllers.split(',').any(|controller| controller == "memory") {
            (mount_point.join("memory"), &["memory.limit_in_bytes"][..])
        } else {
            return None;
        };
        let paths = Path::new(group).ancestors().flat_map(|group| file_names.iter().map(|name| group.join(name)));
        paths.filter_map(|path| read_to_string(root.join(path)).ok()?.trim().parse::<usize>().ok()).min()
    };
    membership.lines().filter_map(find_limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_any_ancestor_applies() {
        let mount_point = std::env::temp_dir().join(format!("offramp-cgroup-{}", std::process::id()));
        for (path, text) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "4096\n"),
            ("other/memory.high", "1024\n"),
            ("memory/job/memory.limit_in_bytes", "8192\n"),
        ] {
            std::fs::create_dir_all(mount_point.join(path).parent().unwrap()).unwrap();
            std::fs::write(mount_point.join(path), text).unwrap();
        }
        let limits = ["0::/job/step\n", "0::/other\n", "5:cpu:/other\n4:memory:/job/step\n0::/\n", "0::/\n"]
            .map(|membership| find_cgroup_limit(&mount_point, membership));
        std::fs::remove_dir_all(mount_point).unwrap();
        assert_eq!(limits, [Some(4096), Some(1024), Some(8192), None]);
    }
}
