//! The devices as `/sys/class/infiniband`, `/sys/class/infiniband_verbs` and `/dev/infiniband` show them.
//!
//! [`hooks`] swaps a path in the view for one that the kernel can serve. A file's contents are made
//! when it is opened. Folders are real, in a [`snapshot`], so that their descriptors work as any do.

mod hooks;
mod snapshot;
mod tree;

use std::ffi::{CStr, CString, OsStr, c_int};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, MemfdFlags, SealFlags};
use verbatim_device::COUNTER_NAMES;

pub use self::tree::verbs_node;
use self::tree::{Node, Tree};

pub const CLASS: &str = "/sys/class/infiniband";
pub const VERBS_CLASS: &str = "/sys/class/infiniband_verbs";
const NODES: &str = "/dev/infiniband";
const ROOTS: [&str; 3] = [CLASS, VERBS_CLASS, NODES];

/// A path that never exists.
const NOWHERE: &str = "/proc/self/absent";

#[derive(Clone, Copy)]
enum Intent {
    /// To read a file, whose path may be relative to the folder `at`.
    Open {
        at: c_int,
    },
    Look,
}

/// What stands for a path in the view.
struct Detour {
    path: CString,
    contents: Option<File>,
}

impl Detour {
    fn path(&self) -> &CStr {
        &self.path
    }

    /// `None` leaves the call as it was made.
    fn plan(path: &CStr, intent: Intent) -> Option<Self> {
        let plan = || {
            let path = Path::new(OsStr::from_bytes(path.to_bytes()));
            match intent {
                Intent::Open { at } if path.is_relative() => {
                    Self::to_view(&snapshot::place_in_view(at, path)?, intent)
                }
                _ => Self::to_view(path, intent),
            }
        };
        verbatim_device::without_cancellation(|| std::panic::catch_unwind(plan).ok()?)
    }

    fn to_view(path: &Path, intent: Intent) -> Option<Self> {
        if !ROOTS.iter().any(|root| path.starts_with(root)) {
            return None;
        }
        let tree = Tree::describe().ok()?;
        let mut reached = PathBuf::new();
        for part in path.components() {
            if part != Component::ParentDir {
                reached.push(part);
            } else if tree.get(&reached).is_none_or(|node| *node == Node::Folder) {
                reached.pop();
            } else {
                return None;
            }
        }
        let (known, node) =
            tree.nearest(&reached).map_or((&*reached, None), |(at, it)| (at, Some(it)));
        let rest = reached.strip_prefix(known).ok()?;
        let is_open = matches!(intent, Intent::Open { .. });
        match node {
            None => Self::to(reached),
            Some(Node::Link(target)) if target == known => Self::to(reached),
            Some(Node::Link(target)) if rest != Path::new("") => Self::to(target.join(rest)),
            // What a real device has there stays in sight.
            Some(_)
                if rest != Path::new("") && ROOTS.iter().any(|root| known == Path::new(root)) =>
            {
                Self::to(reached)
            }
            Some(_) if rest != Path::new("") => Self::to(NOWHERE.into()),
            Some(Node::Device) => Self::to("/dev/null".into()),
            Some(Node::Link(target)) if is_open => Self::to(target.clone()),
            Some(Node::File(text)) if is_open => Self::holding(text),
            Some(&Node::Counter(index)) if is_open => Self::holding(&tree::counter(index)),
            Some(_) => Self::to(snapshot::of(&tree)?.join(reached.strip_prefix("/").ok()?)),
        }
    }

    fn to(path: PathBuf) -> Option<Self> {
        Some(Self { path: CString::new(path.into_os_string().into_vec()).ok()?, contents: None })
    }

    fn holding(text: &str) -> Option<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(fs::memfd_create("verbatim-view", flags).ok()?);
        file.write_all(text.as_bytes()).ok()?;
        fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK).ok()?;
        let path = CString::new(format!("/proc/thread-self/fd/{}", file.as_raw_fd())).ok()?;
        Some(Self { path, contents: Some(file) })
    }
}

/// Whether a path ends as that of a counter does.
#[inline]
fn names_counter(path: &CStr) -> bool {
    COUNTER_NAMES.iter().any(|name| path.to_bytes().ends_with(name.as_bytes()))
}

/// Opens a file for reading, in the view or outside it.
pub fn open(path: &CStr) -> rustix::io::Result<std::os::fd::OwnedFd> {
    let detour = Detour::plan(path, Intent::Open { at: libc::AT_FDCWD });
    let flags = fs::OFlags::RDONLY | fs::OFlags::CLOEXEC;
    fs::open(detour.as_ref().map_or(path, Detour::path), flags, fs::Mode::empty())
}

/// The folder that a C caller gave as `at`.
fn folder<'a>(at: c_int) -> Option<BorrowedFd<'a>> {
    // SAFETY: it is only handed to the kernel, during the caller's own call.
    (at >= 0 || at == libc::AT_FDCWD).then(|| unsafe { BorrowedFd::borrow_raw(at) })
}
