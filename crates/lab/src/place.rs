//! Where, and as whom, a program runs.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::{Guest, Host, Output, PATIENCE, Running, Verbatim, is_root, seccomp, words};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum User {
    /// Someone with no privilege: `nobody` when we are root, else ourselves.
    #[default]
    Ordinary,
    /// A second such user. Needs root, or `sudo` without a password.
    Other,
    /// Ourselves, with every capability over a private [`Host`].
    Owner,
}

impl User {
    /// The user and group id that root changes to.
    pub(crate) fn id(self) -> Option<u32> {
        match self {
            Self::Ordinary => Some(65534),
            Self::Other => Some(65533),
            Self::Owner => None,
        }
    }
}

/// The default is an ordinary user on this host, without verbatim, in a nearly empty environment.
#[derive(Clone, Default)]
pub struct Place {
    /// Runs programs under `verbatim run`.
    pub verbatim: Option<Verbatim>,
    /// The options of `verbatim run`.
    pub options: Vec<String>,
    pub user: User,
    /// A private network, in place of this machine's.
    pub host: Option<Host>,
    /// Runs programs in a guest, where only `environment` applies.
    pub guest: Option<Guest>,
    pub core: Option<usize>,
    /// Makes each program process 1 of a new pid namespace.
    pub own_pid_namespace: bool,
    /// Makes `process_vm_readv` and `process_vm_writev` fail.
    pub no_cross_memory: bool,
    /// Keeps sockets' buffers at the kernel's default, usually 208 KiB, whatever a program asks for.
    pub default_socket_buffers: bool,
    pub environment: Vec<(String, String)>,
}

impl Place {
    /// The same place, in a private network.
    pub fn on(&self, host: &Host) -> Self {
        Self { host: Some(host.clone()), ..self.clone() }
    }

    /// Runs a command line with no quoting to its end, and fails unless it succeeds.
    pub fn run(&self, line: &str) -> Result<Output> {
        self.start(&words(line))?.finish(PATIENCE)?.success()
    }

    /// Starts a program. Unless it has its own pid namespace or needs `sudo`, the id is its own.
    pub fn start(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Running> {
        if let Some(guest) = &self.guest {
            return guest.start(self, arguments);
        }
        let mut line: Vec<OsString> = self.wrappers()?.into_iter().map(Into::into).collect();
        // Set by `env`, so that they get past `sudo` and do not affect the wrappers.
        line.push("env".into());
        line.extend(self.environment.iter().map(|(name, value)| format!("{name}={value}").into()));
        if let Some(verbatim) = &self.verbatim {
            let mut home = OsString::from("HOME=");
            home.push(verbatim.home(self.user));
            line.extend([home, verbatim.program().into(), "run".into()]);
            line.extend(self.options.iter().map(Into::into));
            line.push("--".into());
        }
        line.extend(arguments.iter().map(Into::into));

        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).env_clear().env("PATH", PATH).current_dir("/");
        if self.no_cross_memory {
            seccomp::apply(seccomp::NO_CROSS_MEMORY, &mut command);
        }
        if self.default_socket_buffers {
            seccomp::apply(seccomp::DEFAULT_SOCKET_BUFFERS, &mut command);
        }
        let label: Vec<_> = arguments.iter().map(|word| word.as_ref().to_string_lossy()).collect();
        Running::start(label.join(" "), &mut command)
    }

    /// The util-linux programs that lead to this place, each running the next.
    fn wrappers(&self) -> Result<Vec<String>> {
        // A change of user or a fork clears this request, so it is repeated after them.
        const DIE_WITH_PARENT: &str = "setpriv --pdeathsig=KILL";
        let through_sudo = !is_root() && self.user == User::Other;
        let privileged = is_root() || through_sudo;
        let mut steps = Vec::new();
        if through_sudo {
            Self::default()
                .run("sudo --non-interactive true")
                .context("running as a second user needs root, or sudo without a password")?;
            steps.push(format!("{DIE_WITH_PARENT} sudo --non-interactive"));
        }
        if let Some(host) = &self.host {
            let user = if privileged { "" } else { "--user --preserve-credentials" };
            steps.push(format!("nsenter --target={} --net {user}", host.id()));
        }
        if self.own_pid_namespace {
            let user = if privileged || self.host.is_some() { "" } else { "--map-current-user" };
            steps.push(format!("{DIE_WITH_PARENT} unshare {user} --pid --kill-child --mount-proc"));
        }
        steps.push(DIE_WITH_PARENT.into());
        match self.user.id() {
            Some(id) if privileged => {
                steps.push(format!("--reuid={id} --regid={id} --clear-groups"))
            }
            // A private network's user namespace calls us root; this leaves only the name.
            Some(_) if self.host.is_some() => steps.push("--bounding-set=-all".into()),
            _ => {}
        }
        steps.extend(self.core.map(|core| format!("taskset --cpu-list {core}")));
        Ok(words(&steps.join(" ")))
    }
}

/// The cores that this thread may use.
pub fn cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}
