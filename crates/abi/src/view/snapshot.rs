//! The view as real folders, beside the libraries. Each is named after its contents and never changes.

use std::ffi::{OsStr, c_int};
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;
use rustix::fs::{CWD, Mode, OFlags};

use super::tree::{Node, Tree};
use crate::process::settings;

/// A snapshot's name is this and `DIGITS` hexadecimal digits.
const MARK: &str = "/verbatim-view-";
const DIGITS: usize = 16;

/// The folder that stands for `/`, which is written if need be.
pub fn of(tree: &Tree) -> Option<PathBuf> {
    let settings = settings().ok()?;
    let named = |number: u64| {
        Some(settings.folder.as_ref()?.join(format!("{}{number:0DIGITS$x}", &MARK[1..])))
    };
    let snapshot = named(FxBuildHasher.hash_one(tree))?;
    if !snapshot.exists() && settings.folder.as_deref().is_some_and(verbatim_device::is_own) {
        // Whoever finishes first gives its draft the name.
        let draft = named(RandomState::new().hash_one(std::process::id()))?;
        if write(tree, &draft).and_then(|()| fs::rename(&draft, &snapshot)).is_err() {
            let _ = fs::remove_dir_all(&draft);
        }
    }
    snapshot.exists().then_some(snapshot)
}

fn write(tree: &Tree, root: &Path) -> io::Result<()> {
    let (folder, file) = (Node::Folder, Permissions::from_mode(0o444));
    let above = ["/", "/dev", "/sys", "/sys/class"].map(|path| (Path::new(path), &folder));
    for (path, node) in above.into_iter().chain(tree.nodes()) {
        let path = root.join(path.strip_prefix("/").unwrap_or(path));
        match node {
            Node::Folder => fs::create_dir(&path)
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))?,
            Node::File(text) => {
                fs::write(&path, text).and_then(|()| fs::set_permissions(&path, file.clone()))?
            }
            Node::Counter(_) => {
                fs::write(&path, "").and_then(|()| fs::set_permissions(&path, file.clone()))?
            }
            Node::Link(target) => symlink(target, &path)?,
            Node::Device => symlink("/dev/null", &path)?,
        }
    }
    Ok(())
}

/// Where the part of a path that lies within a snapshot starts.
fn start_of_view(path: &[u8]) -> Option<usize> {
    let mark = path.windows(MARK.len()).rposition(|piece| piece == MARK.as_bytes())?;
    Some(mark + MARK.len() + DIGITS).filter(|&start| path.get(start) == Some(&b'/'))
}

/// Turns a C string that names something in a snapshot into its path in the view.
pub fn hide_place(path: &mut [u8]) {
    if let Some(start) = start_of_view(path) {
        path.copy_within(start.., 0);
    }
}

/// The path in the view of a file in a snapshot. For any other file, nothing is allocated.
pub fn place_in_view(at: c_int, path: &Path) -> Option<PathBuf> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = rustix::fs::openat(super::folder(at)?, path, flags, Mode::empty()).ok()?;
    let (mut link, mut target) = ([0; 40], [0; 512]);
    write!(&mut link[..], "/proc/thread-self/fd/{}", file.as_raw_fd()).ok()?;
    let link = std::ffi::CStr::from_bytes_until_nul(&link).ok()?;
    let length = rustix::fs::readlinkat_raw(CWD, link, &mut target[..]).ok()?;
    let target = &target[..length];
    Some(OsStr::from_bytes(&target[start_of_view(target)?..]).into())
}
