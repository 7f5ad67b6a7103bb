//! Puts the embedded libraries where the dynamic loader can read them and no other user can write.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, SealFlags, StatVfsMountFlags};
use rustix::process::geteuid;

macro_rules! embed {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)))
    };
}

/// In loading order: the second depends on the first.
static EMBEDDED: [(&str, &[u8]); 2] = [embed!("libibverbs.so.1"), embed!("librdmacm.so.1")];

/// The libraries, ready to preload.
pub struct Libraries {
    pub files: Vec<PathBuf>,
    /// The folder that holds them, unless they are in memory.
    pub folder: Option<PathBuf>,
}

/// What was wrong with each folder that was tried.
#[derive(Debug, thiserror::Error)]
#[error(
    "no folder can hold the libraries ({}); set XDG_CACHE_HOME to a folder of your own",
    .0.join("; ")
)]
pub struct NoFolder(Vec<String>);

impl Libraries {
    /// Unpacks into the first safe folder, unless they are there already.
    pub fn in_folder() -> Result<Self, NoFolder> {
        let mut causes = Vec::new();
        for base in candidates() {
            match unpack(&base) {
                Ok(folder) => {
                    let files = EMBEDDED.iter().map(|(name, _)| folder.join(name)).collect();
                    return Ok(Self { files, folder: Some(folder) });
                }
                Err(cause) => causes.push(format!("{}: {cause}", base.display())),
            }
        }
        Err(NoFolder(causes))
    }

    /// Leaves the libraries in sealed memory files that this process's children inherit.
    pub fn in_memory() -> io::Result<Self> {
        /// Clear of the numbers that shells and service managers assign.
        const DESCRIPTOR_MIN: i32 = 200;
        let mut files = Vec::new();
        for (name, bytes) in EMBEDDED {
            let flags = MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::memfd_create(name, flags)?);
            file.write_all(bytes)?;
            let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL;
            rustix::fs::fcntl_add_seals(&file, seals)?;
            let inherited = rustix::io::fcntl_dupfd_cloexec(&file, DESCRIPTOR_MIN)?;
            rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?;
            // Not this process's id: it could be another user's by the time a daemon calls exec.
            let path = PathBuf::from(format!("/proc/self/fd/{}", inherited.into_raw_fd()));
            fs::metadata(&path)?;
            files.push(path);
        }
        Ok(Self { files, folder: None })
    }
}

/// Whether `path` names a library that ours stand in for.
pub fn is_replaced(path: &Path) -> bool {
    EMBEDDED.iter().any(|(name, _)| path.ends_with(name))
}

/// Folders that every user can enter come first, so that a child that changes user keeps the device.
fn candidates() -> Vec<PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from);
    let cache = [named("XDG_CACHE_HOME"), named("HOME").map(|home| home.join(".cache"))];
    let shared = ["/var/tmp", "/tmp", "/dev/shm"].map(|path| Some(path.into()));
    let session = [named("TMPDIR"), named("XDG_RUNTIME_DIR")];
    let all = cache.into_iter().chain(shared).chain(session).flatten();
    let resolve = |path: PathBuf| {
        let yet_to_make = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(yet_to_make)
    };
    let mut folders: Vec<_> = all.filter(|path| path.is_absolute()).filter_map(resolve).collect();
    let open_to_all =
        |path: &Path| !path.metadata().is_ok_and(|found| found.mode() & libc::S_IXOTH == 0);
    folders.sort_by_cached_key(|folder| !folder.ancestors().all(open_to_all));
    folders
}

fn unpack(base: &Path) -> io::Result<PathBuf> {
    if base.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        return Err(io::Error::other("the loader cannot take a path with ' ', ':', ';' or '$'"));
    }
    match base.parent() {
        Some(parent) if !base.exists() => check_base(parent).and_then(|()| claim_folder(base))?,
        _ => check_base(base)?,
    }
    let own = base.join(format!("verbatim-{}", geteuid().as_raw()));
    let folder = own.join(env!("LIBRARIES_DIGEST"));
    claim_folder(&own)?;
    claim_folder(&folder)?;
    for (name, bytes) in EMBEDDED {
        let path = folder.join(name);
        // A crash or a cleaner of temporary files may have damaged an earlier copy.
        if !fs::read(&path).is_ok_and(|found| found == bytes) {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            file.persist(&path)?;
        }
        // Some programs dlopen the name without its version.
        unless_present(symlink(name, path.with_extension("")))?;
    }
    Ok(folder)
}

/// `base` holds no symbolic link, so its ancestors are all that its meaning depends on.
fn check_base(base: &Path) -> io::Result<()> {
    if rustix::fs::statvfs(base)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    // In a user namespace the system's folders do not belong to user 0.
    let trusted = [0, geteuid().as_raw(), fs::metadata("/")?.uid()];
    for ancestor in base.ancestors() {
        let found = fs::symlink_metadata(ancestor)?;
        let sticky = found.mode() & libc::S_ISVTX != 0;
        if !trusted.contains(&found.uid()) || (others_can_write(&found) && !sticky) {
            return Err(changeable(ancestor));
        }
    }
    Ok(())
}

/// Creates a folder that only this user can change and all can read, or checks an existing one.
fn claim_folder(path: &Path) -> io::Result<()> {
    const MODE: u32 = 0o755;
    unless_present(DirBuilder::new().mode(MODE).create(path))?;
    let found = fs::symlink_metadata(path)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || others_can_write(&found) {
        return Err(changeable(path));
    }
    // The umask may have taken bits away.
    if found.mode() & MODE != MODE {
        fs::set_permissions(path, Permissions::from_mode(MODE))?;
    }
    Ok(())
}

fn others_can_write(found: &fs::Metadata) -> bool {
    found.mode() & (libc::S_IWGRP | libc::S_IWOTH) != 0
}

fn changeable(path: &Path) -> io::Error {
    io::Error::other(format!("another user could change {}", path.display()))
}

fn unless_present(created: io::Result<()>) -> io::Result<()> {
    created
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
