//! How much memory this process may have.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// Where the system does not tell its memory.
const ASSUMED_MACHINE: u64 = 8 << 30;

/// The limit of the cgroup, or else half of the machine's memory. It is read once, so that reloads agree.
pub fn default_budget() -> usize {
    static BUDGET: LazyLock<u64> = LazyLock::new(|| {
        // The allocator maps far more than it uses.
        let mapped = [Resource::As, Resource::Data].into_iter().filter_map(|it| Some(getrlimit(it).current? / 2));
        mapped.fold(limit_or(|machine| machine / 2, read_file), u64::min)
    });
    usize::try_from(*BUDGET >> 20 << 20).unwrap_or(usize::MAX)
}

/// The limit of the cgroup, or else the machine's memory.
pub fn available() -> usize {
    usize::try_from(limit_or(|machine| machine, read_file)).unwrap_or(usize::MAX)
}

fn read_file(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok()
}

fn limit_or(part_of_machine: fn(u64) -> u64, read: impl Fn(&Path) -> Option<String>) -> u64 {
    let text = |path: &str| read(path.as_ref()).unwrap_or_default();
    let kibibytes = |line: &str| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok();
    let machine = text("/proc/meminfo").lines().find_map(kibibytes).map_or(ASSUMED_MACHINE, |size| size << 10);
    let (groups, mounts) = (text("/proc/self/cgroup"), text("/proc/self/mountinfo"));
    let files = mounts.lines().filter_map(|mount| limit_files(mount, &groups)).flatten();
    // For no limit, version 2 says `max`, and version 1 a huge number.
    let limits = files.filter_map(|file| read(&file)?.trim().parse::<u64>().ok());
    limits.filter(|limit| *limit <= machine).min().unwrap_or(part_of_machine(machine))
}

/// Those of our cgroup and of each one above it, if this line of `mountinfo` is of a hierarchy that limits memory.
fn limit_files(mount: &str, groups: &str) -> Option<Vec<PathBuf>> {
    let (place, kind) = mount.split_once(" - ")?;
    let (mut place, mut kind) = (place.split(' ').skip(3), kind.split(' '));
    let (root, directory) = (place.next()?, Path::new(place.next()?));
    let has = |list: &str, wanted: &str| list.split(',').any(|it| it == wanted);
    let (controller, file) = match (kind.next()?, kind.nth(1)?) {
        ("cgroup2", _) => ("", "memory.max"),
        ("cgroup", options) if has(options, "memory") => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let mut groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, own) = groups.find(|(controllers, _)| has(controllers, controller))?;
    // A container may see only its own part of the hierarchy.
    let below = Path::new(own).strip_prefix(root).unwrap_or(Path::new(""));
    Some(below.ancestors().map(|group| directory.join(group).join(file)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_the_least_limit_above_us_or_half_of_the_machine() {
        let two = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw";
        let one = "31 20 0:27 / /cg/cpu rw - cgroup cgroup rw,cpu\n32 20 0:28 / /cg/mem rw - cgroup cgroup rw,memory";
        let own_part = "32 20 0:28 /docker/a /cg/mem ro - cgroup cgroup rw,memory";
        let (none, nested) = ("9223372036854771712", "5:cpu:/x\n4:memory:/a/b\n0::/");
        for (mounts, groups, files, expected) in [
            (two, "0::/", &[("/cg/memory.max", "700\n")][..], 700),
            (two, "0::/a/b", &[("/cg/a/b/memory.max", "max\n"), ("/cg/a/memory.max", "900\n")], 900),
            (two, "0::/a/b", &[("/cg/a/b/memory.max", "300"), ("/cg/a/memory.max", "900")], 300),
            (two, "0::/a", &[("/cg/a/memory.max", "max"), ("/cg/other/memory.max", "1")], 512),
            (two, "0::/", &[("/cg/memory.max", "5000")], 512),
            (one, nested, &[("/cg/mem/a/b/memory.limit_in_bytes", none), ("/cg/mem/a/memory.limit_in_bytes", "8")], 8),
            (one, nested, &[("/cg/mem/a/b/memory.limit_in_bytes", none)], 512),
            (own_part, "4:memory:/docker/a", &[("/cg/mem/memory.limit_in_bytes", "600")], 600),
            ("", "", &[], 512),
        ] {
            let system = [
                ("/proc/meminfo", "MemTotal:   1 kB"),
                ("/proc/self/mountinfo", mounts),
                ("/proc/self/cgroup", groups),
            ];
            let read = |path: &Path| Some(system.iter().chain(files).find(|it| Path::new(it.0) == path)?.1.to_owned());
            assert_eq!(limit_or(|machine| machine / 2, read), expected, "{groups:?} {files:?}");
        }
    }
}
