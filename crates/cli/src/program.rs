//! Finds a program, and checks that preloaded libraries can reach it.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;
use rustix::fs::{Access, StatVfsMountFlags};
use rustix::process::{getgid, getuid};

/// How much of a file Linux reads to find a script's interpreter.
const HEAD_LENGTH: usize = 256;
/// How many scripts Linux follows from one to the next.
const INTERPRETERS_MAX: usize = 5;

/// A program that would run without the device, or not at all.
#[derive(Debug, thiserror::Error)]
#[error("{subject} {obstacle}")]
pub struct Unreachable {
    subject: String,
    obstacle: Obstacle,
}

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(
        "is statically linked, so it cannot load the device; link it dynamically, or, if it only \
         starts other programs, put `env` before it"
    )]
    Static,
    #[error("is linked against musl, and the device needs glibc; use a glibc build of it")]
    Musl,
    #[error("is built for another architecture; use a 64-bit {} build of it", env::consts::ARCH)]
    Foreign,
    #[error(
        "{0}, so the loader would leave the device out; run a plain copy of it, or gain the \
         privilege first, as in `sudo verbatim run`"
    )]
    Privileged(&'static str),
}

/// Searches as a shell does: a file that cannot be executed counts only if there is no other.
pub fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let search = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    // An empty entry is the working folder; the slash keeps exec from searching again.
    let folders = env::split_paths(&search).map(|folder| Path::new(".").join(folder));
    let files = folders.map(|folder| folder.join(name)).filter(|path| path.is_file());
    files.min_by_key(|path| !is_executable(path))
}

/// Refuses what is known not to work. A file that cannot be understood is left for exec to judge.
pub fn check(program: &Path) -> Result<(), Unreachable> {
    let mut path = program.to_owned();
    for _ in 0..=INTERPRETERS_MAX {
        if !is_executable(&path) {
            break;
        }
        if let Some(next) = interpreter(&path) {
            path = next;
        } else if let Some(obstacle) = privilege(&path).or_else(|| linkage(&path)) {
            let mut subject = program.display().to_string();
            if path != program {
                subject += &format!(": its interpreter {}", path.display());
            }
            return Err(Unreachable { subject, obstacle });
        } else {
            break;
        }
    }
    Ok(())
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// The program on a script's `#!` line, seen through `env`.
pub fn interpreter(script: &Path) -> Option<PathBuf> {
    // Opening a named pipe would wait for a writer.
    if !script.is_file() {
        return None;
    }
    let mut head = Vec::new();
    File::open(script).ok()?.take(HEAD_LENGTH as u64).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let mut words = words.map(OsStr::from_bytes);
    let named = Path::new(words.next()?);
    let through_env = words.next().filter(|_| named.ends_with("env")).and_then(find);
    Some(through_env.unwrap_or_else(|| named.into()))
}

/// The loader ignores `LD_PRELOAD` when exec gives a process privileges that its caller lacked.
fn privilege(path: &Path) -> Option<Obstacle> {
    if rustix::fs::statvfs(path).ok()?.f_flag.contains(StatVfsMountFlags::NOSUID) {
        return None;
    }
    let found = path.metadata().ok()?;
    let has = |bits| found.mode() & bits == bits;
    let has_capabilities =
        || rustix::fs::getxattr(path, "security.capability", &mut [0; 64]).is_ok();
    if has(libc::S_ISUID) && found.uid() != getuid().as_raw() {
        Some(Obstacle::Privileged("is setuid"))
    } else if has(libc::S_ISGID | libc::S_IXGRP) && found.gid() != getgid().as_raw() {
        Some(Obstacle::Privileged("is setgid"))
    } else if !getuid().is_root() && has_capabilities() {
        Some(Obstacle::Privileged("has file capabilities"))
    } else {
        None
    }
}

fn linkage(path: &Path) -> Option<Obstacle> {
    let program = Binary::read(path)?;
    let own = Binary::read(Path::new("/proc/self/exe"));
    if own.as_ref().is_some_and(|own| own.architecture != program.architecture) {
        return Some(Obstacle::Foreign);
    }
    match program.loader {
        Some(loader) => {
            loader.file_name()?.as_bytes().starts_with(b"ld-musl").then_some(Obstacle::Musl)
        }
        // The loader has no loader either, and may be run by hand.
        None if path.canonicalize().ok() == own.and_then(|it| it.loader?.canonicalize().ok()) => {
            None
        }
        None => Some(Obstacle::Static),
    }
}

struct Binary {
    architecture: (elf::file::Class, AnyEndian, u16),
    loader: Option<PathBuf>,
}

impl Binary {
    fn read(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
        let mut loader = None;
        if let Some(segment) = elf.segments().iter().find(|it| it.p_type == elf::abi::PT_INTERP) {
            let mut name = [0; libc::PATH_MAX as usize];
            file.read_at(&mut name, segment.p_offset).ok()?;
            loader = Some(OsStr::from_bytes(name.split(|&byte| byte == 0).next()?).into());
        }
        Some(Self {
            architecture: (elf.ehdr.class, elf.ehdr.endianness, elf.ehdr.e_machine),
            loader,
        })
    }
}
