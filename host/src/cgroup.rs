//! The cgroup v2 subtree delegated to this process, and one cgroup in it for each worker.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use quartet_campaign::machine::id_list;
use quartet_campaign::machine::placement::Placement;

use crate::sysroot::{Sysroot, field};

/// Names a cgroup for the agent where no service manager delegates one.
const NAMED: &str = "QUARTET_CGROUP";
/// A worker's cgroup is named with this, its supervisor's process id and the time.
const WORKER: &str = "worker-";
/// Where the agent itself lives, with the controller that started it if that is in the subtree too.
const LEAF: &str = "quartet-agent";

static ADOPTED: OnceLock<PathBuf> = OnceLock::new();

/// Takes charge of the cgroup that was delegated or named to this process, if there is one.
pub fn adopt() -> io::Result<()> {
    let Some(subtree) = offered() else { return Ok(()) };
    let offered = controllers(&subtree).ok_or_else(|| {
        io::Error::other(format!("{} is not a cgroup v2 folder; correct or unset {NAMED}", subtree.display()))
    })?;
    // A cgroup that holds a process cannot pass controllers to its children.
    let leaf = subtree.join(LEAF);
    fs::create_dir_all(&leaf).map_err(|error| failed("create", &leaf, error))?;
    write(&leaf, "cgroup.procs", "0")?;
    for parent in members(&subtree).into_iter().filter(|&member| member == parent_id()) {
        write(&leaf, "cgroup.procs", &parent.to_string())?;
    }
    for controller in offered.iter().filter(|name| ["cpuset", "memory"].contains(&name.as_str())) {
        write(&subtree, "cgroup.subtree_control", &format!("+{controller}"))?;
    }
    ADOPTED.get_or_init(|| subtree);
    Ok(())
}

/// Kills and removes the workers' cgroups that a killed supervisor left in `subtree`.
pub fn remove_abandoned(subtree: &Path) {
    for entry in fs::read_dir(subtree).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(WORKER)?.split_once('-'));
        if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            write(&entry.path(), "cgroup.kill", "1").ok();
            fs::remove_dir(entry.path()).ok();
        }
    }
}

/// The subtree that [`adopt`] took.
pub fn adopted() -> Option<&'static Path> {
    ADOPTED.get().map(PathBuf::as_path)
}

/// The controllers of the subtree that [`adopt`] took, or would take.
pub(crate) fn delegated_controllers() -> Option<Vec<String>> {
    controllers(&ADOPTED.get().cloned().or_else(offered)?)
}

fn controllers(cgroup: &Path) -> Option<Vec<String>> {
    Some(Sysroot(cgroup).text("cgroup.controllers")?.split_whitespace().map(String::from).collect())
}

fn members(cgroup: &Path) -> Vec<u32> {
    Sysroot(cgroup).text("cgroup.procs").unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
}

/// Being able to write to a cgroup, as root always is, does not make it ours.
fn offered() -> Option<PathBuf> {
    if let Some(named) = std::env::var_os(NAMED).filter(|named| !named.is_empty()) {
        return std::path::absolute(named).ok();
    }
    let root = Sysroot::live();
    let own = root.path(&own_cgroup(root, None)?);
    if own.ends_with(LEAF) {
        // An earlier agent of the same controller has adopted it.
        return own.parent().map(Path::to_owned);
    }
    let marked = |attribute: &str| rustix::fs::getxattr(&own, attribute, &mut [0u8; 8]).is_ok();
    let user = rustix::process::geteuid().as_raw();
    let owned = |folder: &Path| folder.metadata().is_ok_and(|metadata| metadata.uid() == user);
    let handed_over = user != 0 && owned(&own) && !own.parent().is_some_and(owned);
    let alone = members(&own).iter().all(|member| [std::process::id(), parent_id()].contains(member));
    let writable = rustix::fs::access(&own, rustix::fs::Access::WRITE_OK).is_ok();
    ((marked("user.delegate") || marked("trusted.delegate") || handed_over) && alone && writable).then_some(own)
}

/// This process's folder in cgroup v2, or with `controller`, in the v1 hierarchy that has it.
fn own_cgroup(root: Sysroot, controller: Option<&str>) -> Option<String> {
    let memberships = root.text("proc/self/cgroup")?;
    let path = memberships.lines().find_map(|line| {
        let (names, path) = line.split_once(':')?.1.split_once(':')?;
        names.split(',').any(|name| name == controller.unwrap_or_default()).then_some(path)
    })?;
    Some(format!("{}{path}", root.cgroup_mount(controller)?))
}

pub(crate) struct CpuQuota {
    pub cpus: f64,
    /// The file that counts how often the quota ran out.
    pub statistics: String,
}

/// The tightest CPU quota on this process's cgroup and those above it.
pub(crate) fn cpu_quota(root: Sysroot) -> Option<CpuQuota> {
    let own = own_cgroup(root, Some("cpu")).or_else(|| own_cgroup(root, None))?;
    let quotas = Path::new(&own).ancestors().filter_map(|folder| {
        let text = |file| root.text(&format!("{}/{file}", folder.display()));
        let both = text("cpu.max").or_else(|| Some(text("cpu.cfs_quota_us")? + " " + &text("cpu.cfs_period_us")?))?;
        let (quota, period) = both.split_once(' ')?;
        let cpus = quota.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?;
        Some(CpuQuota { cpus, statistics: format!("{}/cpu.stat", folder.display()) })
    });
    quotas.min_by(|a, b| a.cpus.total_cmp(&b.cpus))
}

/// The tightest memory limit on this process's cgroup and those above it.
pub(crate) fn memory_limit(root: Sysroot) -> Option<u64> {
    let own = own_cgroup(root, Some("memory")).or_else(|| own_cgroup(root, None))?;
    let files =
        Path::new(&own).ancestors().flat_map(|it| ["memory.max", "memory.limit_in_bytes"].map(|file| it.join(file)));
    files.filter_map(|file| root.number(file.to_str()?)).min()
}

/// One worker's cgroup. Dropping it kills what is inside, and removes it if that has been reaped.
pub struct Cgroup {
    path: PathBuf,
    pub(crate) folder: File,
}

impl Cgroup {
    /// Makes a new cgroup in an adopted `subtree`.
    pub fn create(subtree: &Path, placement: &Placement, memory_limit: Option<u64>) -> io::Result<Self> {
        let path = subtree.join(format!("{WORKER}{}-{}", std::process::id(), crate::clock::monotonic_ns()));
        let folder = fs::create_dir(&path).and_then(|()| File::open(&path));
        let cgroup = Self { folder: folder.map_err(|error| failed("create", &path, error))?, path };
        let has = |file| cgroup.path.join(file).exists();
        let set = |file, value: String| write(&cgroup.path, file, &value);
        // Affinity and memory policy place the worker; a cpuset, where there is one, also keeps it from leaving.
        if let Some(cpus) = placement.cpus.as_ref().filter(|_| has("cpuset.cpus")) {
            set("cpuset.cpus", id_list::format(cpus))?;
        }
        if let Some(node) = placement.numa_node.filter(|_| has("cpuset.mems")) {
            set("cpuset.mems", node.to_string())?;
        }
        if let Some(bytes) = memory_limit {
            if !has("memory.max") {
                return Err(io::Error::other("a memory limit needs the memory controller; delegate it to the agent"));
            }
            set("memory.max", bytes.to_string())?;
            set("memory.oom.group", "1".into())?;
            if has("memory.swap.max") {
                set("memory.swap.max", "0".into())?;
            }
        }
        Ok(cgroup)
    }

    /// Moves the calling process in.
    pub(crate) fn enter(&self) -> io::Result<()> {
        write(&self.path, "cgroup.procs", "0")
    }

    /// Kills every process inside at once. Kernels before 5.14 cannot, and leave it to the subreaper.
    pub fn kill(&self) {
        write(&self.path, "cgroup.kill", "1").ok();
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let events = Sysroot(&self.path).text("memory.events").unwrap_or_default();
        field(&events, "oom_kill").is_some_and(|kills| kills != "0")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if fs::remove_dir(&self.path).is_err() {
            self.kill();
        }
    }
}

fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    let path = cgroup.join(file);
    fs::write(&path, value).map_err(|error| failed(&format!("write {value} to"), &path, error))
}

fn failed(action: &str, path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sysroot::fixture;

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        let root = fixture(&[
            ("proc/mounts", "none /cg cgroup2 rw 0 0"),
            ("proc/self/cgroup", "0::/pod/box/leaf"),
            ("cg/pod/cpu.max", "150000 100000"),
            ("cg/pod/box/cpu.max", "400000 100000"),
            ("cg/pod/box/leaf/cpu.max", "max 100000"),
            ("cg/pod/memory.max", "9000"),
            ("cg/pod/box/memory.max", "4096"),
            ("cg/pod/box/leaf/memory.max", "max"),
        ]);
        let quota = cpu_quota(Sysroot(root.path())).unwrap();
        assert_eq!((quota.cpus, quota.statistics.as_str()), (1.5, "/cg/pod/cpu.stat"));
        assert_eq!(memory_limit(Sysroot(root.path())), Some(4096));
    }
}
