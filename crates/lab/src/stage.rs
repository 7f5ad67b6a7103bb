//! Copies of programs that every user can run, wherever the checkout is.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{PATIENCE, Place, Running, User, is_root};

/// The `verbatim` program in a public temporary folder, which goes with the last clone.
#[derive(Clone)]
pub struct Verbatim {
    folder: Arc<TempDir>,
    program: PathBuf,
}

impl Verbatim {
    pub fn stage(program: impl AsRef<Path>) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("verbatim-lab-").tempdir()?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let mut staged = Self { folder: Arc::new(folder), program: PathBuf::new() };
        staged.program = staged.add(program)?;
        for user in [User::Ordinary, User::Other] {
            let home = staged.home(user);
            fs::create_dir(&home)?;
            fs::set_permissions(&home, Permissions::from_mode(0o755))?;
            if is_root() {
                chown(&home, user.id(), user.id())?;
            }
        }
        Ok(staged)
    }

    /// Copies another program beside it, and gives the copy's path.
    pub fn add(&self, program: impl AsRef<Path>) -> Result<PathBuf> {
        let program = program.as_ref();
        let copy = self.folder.path().join(program.file_name().context("no file name")?);
        // Were the copy open here while another thread forked, running it would fail with ETXTBSY.
        let mut install = Command::new("install");
        install.args(["--mode=755", "--"]).arg(program).arg(&copy);
        Running::start(format!("{install:?}"), &mut install)?.finish(PATIENCE)?.success()?;
        Ok(copy)
    }

    /// Copies a folder beside it, and gives the copy's path.
    pub fn add_folder(&self, folder: &Path) -> Result<PathBuf> {
        let copy = self.folder.path().join(folder.file_name().context("no folder name")?);
        let owner = Place { user: User::Owner, ..Place::default() };
        let line = ["cp".as_ref(), "--archive".as_ref(), folder.as_os_str(), copy.as_os_str()];
        owner.start(&line)?.finish(PATIENCE)?.success()?;
        Ok(copy)
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Starts `verbatim` itself, with any subcommand.
    pub fn start(&self, place: &Place, arguments: &[&str]) -> Result<Running> {
        let mut place = place.clone();
        place.environment.push(("HOME".into(), self.home(place.user).display().to_string()));
        let mut line = vec![self.program.as_os_str()];
        line.extend(arguments.iter().map(OsStr::new));
        place.start(&line)
    }

    /// A place where an ordinary user runs programs under `verbatim run`.
    pub fn place(&self) -> Place {
        Place { verbatim: Some(self.clone()), ..Place::default() }
    }

    /// The same, with a `gettimeofday` that cuts perftest's start-up short and falsifies its figures.
    pub fn place_with_fast_clock(&self) -> Result<Place> {
        let library = self.add(concat!(env!("OUT_DIR"), "/libfast_clock.so"))?;
        let environment = vec![("LD_PRELOAD".into(), library.display().to_string())];
        Ok(Place { environment, ..self.place() })
    }

    /// Where a user's unpacked libraries go, so that they are removed with the rest.
    pub(crate) fn home(&self, user: User) -> PathBuf {
        self.folder.path().join(if user == User::Other { "other" } else { "home" })
    }
}
