//! Debian's Linux in QEMU, as a peer with the kernel's own rxe, siw and RDS. It needs no KVM.
//!
//! The guest sees this machine's files read-only, so it runs the same programs. Whoever can reach it
//! on its private network can run commands in it. The scripts are in `guest/`.

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{Host, Lan, Output, PATIENCE, Place, Running, User, words};

/// A running guest, which ends with its last clone or with the thread that booted it.
#[derive(Clone)]
pub struct Guest(Arc<Machine>);

struct Machine {
    _qemu: Running,
    state: TempDir,
    /// Beside QEMU, where commands are sent from.
    console: Place,
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("guest").join(name)
}

impl Guest {
    /// The addresses of `rxe0`, on `eth0`. They are its GIDs 1 and 2.
    pub const RXE_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 200);
    pub const RXE_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x200);
    /// The addresses of `siw0`, on `eth1`. The LAN's hosts get the same, ending in their numbers.
    pub const SIW_IPV4: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 200);
    pub const SIW_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 0, 0x200);

    /// The folder with the kernel, which is fetched on first use.
    pub fn kernel() -> Result<PathBuf> {
        let fetch =
            Running::start("fetch-kernel".into(), &mut Command::new(script("fetch-kernel")));
        Ok(fetch?.finish(10 * PATIENCE)?.success()?.stdout.trim_end().into())
    }

    /// Boots a guest and plugs it into a LAN that has this MTU.
    pub fn boot(lan: &Lan, mtu: u32) -> Result<Self> {
        for (host, number) in lan.hosts.iter().zip(1..) {
            let on = Host::INTERFACE;
            host.configure(&format!("ip address add 198.51.100.{number}/24 dev {on}"))?;
            host.configure(&format!("ip address add 2001:db8:2::{number}/64 dev {on} nodad"))?;
        }
        let console = Place { user: User::Owner, ..Place::default() }.on(&lan.switch);
        let state = tempfile::Builder::new().prefix("verbatim-guest-").tempdir()?;
        let mtu = mtu.to_string().into();
        let mut qemu =
            console.start(&[script("boot"), Self::kernel()?, state.path().into(), mtu])?;
        // Emulation on a loaded machine can take several times the usual patience.
        crate::process::poll(4 * PATIENCE, || {
            qemu.output().map(|it| it.status.is_some() || it.mentions("guest: ready"))
        })?;
        qemu.wait_for_text("guest: ready").context("the guest did not boot")?;
        Ok(Self(Arc::new(Machine { _qemu: qemu, state, console })))
    }

    /// A place where root runs programs in the guest. Both of their streams arrive as `stdout`.
    pub fn place(&self) -> Place {
        Place { guest: Some(self.clone()), ..Place::default() }
    }

    /// Runs a command such as `ip` or `modprobe`.
    pub fn configure(&self, line: &str) -> Result<Output> {
        self.place().run(line)
    }

    /// Makes `siw0` anew, asking for a CRC on each frame.
    pub fn turn_on_siw_crcs(&self) -> Result<()> {
        let line = [script("siw-with-crc"), Self::kernel()?, self.share().join("siw.ko")];
        self.0.console.start(&line)?.finish(PATIENCE)?.success()?;
        let steps = "rdma link delete siw0; rmmod siw; insmod /mnt/siw.ko; rdma link add siw0 type siw netdev eth1";
        self.place().start(&["sh", "-ec", steps])?.finish(PATIENCE)?.success().map(drop)
    }

    /// The folder that the guest can write, as `/mnt`.
    pub fn share(&self) -> PathBuf {
        self.0.state.path().join("share")
    }

    /// Waits until something in the guest listens on `port`, by TCP or by librdmacm.
    pub fn wait_for_listener(&self, port: u16) -> Result<()> {
        self.configure(&format!("listening {port}")).map(drop)
    }

    pub(crate) fn start(&self, place: &Place, arguments: &[impl AsRef<OsStr>]) -> Result<Running> {
        let mut line: Vec<OsString> = vec![script("run").into(), self.0.state.path().into()];
        if !place.environment.is_empty() {
            let variables = place.environment.iter().map(|(name, value)| format!("{name}={value}"));
            line.extend(words("env").into_iter().chain(variables).map(Into::into));
        }
        line.extend(arguments.iter().map(Into::into));
        self.0.console.start(&line)
    }
}
