//! `verbatim run` and `verbatim env`, as a user meets them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_lab::{Output, PATIENCE, Place, Verbatim};

macro_rules! symbols {
    ($($version:literal { $($name:ident $(=> $convention:ident)?,)* })*) => {
        const EXPORTS: &[&str] = &[$($(stringify!($name),)*)*];
    };
}
include!("../../abi/src/symbols.rs");

/// Runs shell scripts in an empty home, with the program as `verbatim`.
struct Shell {
    verbatim: Verbatim,
}

impl Shell {
    fn new() -> Result<Self> {
        Ok(Self { verbatim: Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))? })
    }

    fn folder(&self) -> &Path {
        self.verbatim.program().parent().expect("the program is in a folder")
    }

    fn home(&self) -> PathBuf {
        self.folder().join("home")
    }

    fn run_under(&self, wrapper: &[&str], script: &str) -> Result<Output> {
        let path = format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", self.folder().display());
        let environment =
            vec![("HOME".into(), self.home().display().to_string()), ("PATH".into(), path)];
        let script = format!("cd; umask 022; {script}");
        let line = [wrapper, &["sh", "-ec", &script]].concat();
        Place { environment, ..Place::default() }.start(&line)?.finish(PATIENCE)
    }

    fn stdout(&self, script: &str) -> Result<String> {
        Ok(self.run_under(&[], script)?.success()?.stdout.trim_end().into())
    }

    /// Runs with mounts of its own, in which the shared temporary folders are `noexec`.
    fn run_with_noexec_folders(&self, script: &str) -> Result<Output> {
        let script = format!(
            "exec 3<\"$(command -v verbatim)\"
             for it in /var/tmp /tmp /dev/shm; do mount -t tmpfs -o noexec none $it; done
             cd /; export HOME=/nonexistent; verbatim() {{ /proc/self/fd/3 \"$@\"; }}; {script}"
        );
        self.run_under(&["unshare", "--map-root-user", "--mount"], &script)
    }

    #[track_caller]
    fn assert_refuses(&self, script: &str, status: i32, message: &str) {
        let output = self.run_under(&[], script).unwrap();
        assert_eq!(output.status.and_then(|it| it.code()), Some(status), "{output}");
        assert!(output.stderr.contains(message), "{output}");
    }

    /// Installs a copy of `true` with one change to its bytes.
    fn install_changed(&self, name: &str, change: impl Fn(&mut [u8])) -> Result<()> {
        let mut bytes = fs::read("/bin/true")?;
        change(&mut bytes);
        let scratch = tempfile::tempdir()?;
        fs::write(scratch.path().join(name), bytes)?;
        self.verbatim.add(scratch.path().join(name)).map(drop)
    }
}

#[test]
fn the_program_keeps_its_pid_name_arguments_and_status() -> Result<()> {
    let shell = Shell::new()?;
    let script = r#"exec verbatim run sh -c "test \$\$ = $$ && echo \$0 && exit 7""#;
    let output = shell.run_under(&[], script)?;
    assert_eq!((output.status.and_then(|it| it.code()), &*output.stdout), (Some(7), "sh\n"));
    assert_eq!(
        shell.stdout("verbatim run printf '[%s]' --name '' -- 'a b'")?,
        "[--name][][--][a b]"
    );
    Ok(())
}

#[test]
fn signal_settings_and_closed_streams_reach_the_program_unchanged() -> Result<()> {
    let shell = Shell::new()?;
    for setting in ["--default-signal", "--ignore-signal=PIPE,INT --block-signal=USR1"] {
        let show =
            |run| shell.stdout(&format!("env {setting} {run} grep ^Sig[BI] /proc/self/status"));
        assert_eq!(show("verbatim run")?, show("")?);
    }
    shell.stdout("verbatim run test ! -e /proc/self/fd/0 <&-").map(drop)
}

#[test]
fn options_override_inherited_ones_and_both_are_checked() -> Result<()> {
    let shell = Shell::new()?;
    let script = "verbatim run --name a --quiet verbatim run --name b --name c \
                  printenv VERBATIM_NAME VERBATIM_QUIET";
    assert_eq!(shell.stdout(script)?, "c\n1");
    shell.assert_refuses("verbatim run --name a/b true", 2, "a device name holds only");
    shell.assert_refuses("VERBATIM_QUIET=loud verbatim env", 2, "VERBATIM_QUIET=\"loud\"");
    Ok(())
}

#[test]
fn the_users_loader_settings_are_kept_and_nesting_adds_nothing() -> Result<()> {
    let shell = Shell::new()?;
    let show = |run| {
        shell.stdout(&format!(
            "LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/own ASAN_OPTIONS=verbosity=1 \
             {run} printenv LD_PRELOAD LD_LIBRARY_PATH ASAN_OPTIONS"
        ))
    };
    let ours = shell.stdout("LD_LIBRARY_PATH= verbatim run printenv LD_LIBRARY_PATH")?;
    let expected = format!(
        "libm.so.6:{ours}/libibverbs.so.1:{ours}/librdmacm.so.1\n{ours}:/own\n\
         verify_asan_link_order=0:verbosity=1"
    );
    assert_eq!(show("verbatim run")?, expected);
    assert_eq!(show("verbatim run verbatim run")?, expected);
    Ok(())
}

#[test]
fn exports_stay_text_when_a_shell_reads_them() -> Result<()> {
    let script = r#"odd='/a b/$(echo c)`echo d`"\'"'
e"; eval "$(LD_LIBRARY_PATH=$odd verbatim env --name mlx5_0)"
        test "${LD_LIBRARY_PATH#*:}" = "$odd"; printenv VERBATIM_NAME; grep -q libibverbs /proc/self/maps"#;
    assert_eq!(Shell::new()?.stdout(script)?, "mlx5_0");
    Ok(())
}

#[test]
fn programs_that_cannot_start_give_a_shells_status() -> Result<()> {
    let shell = Shell::new()?;
    shell.assert_refuses("verbatim run no-such-program", 127, "no-such-program: command not found");
    shell.assert_refuses("verbatim run ./absent", 127, "No such file");
    shell.assert_refuses("touch plain; PATH=$PATH:. verbatim run plain", 126, "Permission denied");
    shell.assert_refuses("verbatim run /usr", 126, "Permission denied");
    let crlf = r"printf '#!/bin/sh\r\n' >s; chmod +x s; verbatim run ./s";
    shell.assert_refuses(crlf, 127, r#"its interpreter "/bin/sh\r" does not exist"#);
    assert_eq!(shell.stdout("echo echo ran >t; chmod +x t; verbatim run ./t")?, "ran");
    Ok(())
}

#[test]
fn programs_that_cannot_load_the_device_are_refused_with_the_reason() -> Result<()> {
    let shell = Shell::new()?;
    shell.install_changed("musl", |bytes| {
        let at = bytes.windows(8).position(|name| name == b"ld-linux").unwrap();
        bytes[at..at + 8].copy_from_slice(b"ld-musl-");
    })?;
    const MACHINE_OFFSET: usize = 18;
    shell.install_changed("foreign", |bytes| bytes[MACHINE_OFFSET] = elf::abi::EM_S390 as u8)?;
    for (program, reason) in [
        ("ldconfig", "is statically linked"),
        ("musl", "is linked against musl"),
        ("foreign", "is built for another architecture"),
        ("passwd", "is setuid"),
    ] {
        shell.assert_refuses(&format!("verbatim run {program} --help"), 126, reason);
        for line in [format!("$(command -v {program})"), format!("/usr/bin/env {program}")] {
            let script = format!("echo \"#!{line}\" >s; chmod +x s; verbatim run ./s");
            shell.assert_refuses(&script, 126, &format!("/{program} {reason}"));
        }
    }
    shell.stdout("verbatim run env ldconfig --version").map(drop)
}

#[test]
fn a_damaged_copy_is_replaced_and_every_user_can_read_it() -> Result<()> {
    let script = "umask 077; folder=$(verbatim run printenv LD_LIBRARY_PATH)
        echo >$folder/libibverbs.so.1; rm $folder/librdmacm.so
        for i in 1 2 3 4; do verbatim run grep -q libibverbs /proc/self/maps 2>&1 || echo lost & done; wait
        stat -Lc %a .cache $folder/.. $folder $folder/libibverbs.so $folder/librdmacm.so";
    assert_eq!(Shell::new()?.stdout(script)?, "755\n755\n755\n644\n644");
    Ok(())
}

#[test]
fn a_folder_that_is_unsafe_or_unusable_is_passed_over() -> Result<()> {
    let shell = Shell::new()?;
    let chosen = |setup: &str, folder: &str| {
        let run = format!("XDG_CACHE_HOME=$HOME/'{folder}' verbatim run printenv LD_LIBRARY_PATH");
        shell.stdout(&format!("mkdir -p '{folder}'; {setup}; {run}")).map(PathBuf::from)
    };
    assert!(chosen(":", "good")?.starts_with(shell.home().join("good")));
    for (setup, folder) in [
        ("chmod 777 open", "open/inner"),
        ("chmod 775 group", "group"),
        ("chmod 700 private", "private"),
        ("mkdir -m 777 loose/verbatim-$(id -u)", "loose"),
        ("ln -s ../good linked/verbatim-$(id -u)", "linked"),
        (":", "a b"),
        (":", "a:b"),
        (":", "$LIB"),
    ] {
        assert!(chosen(setup, folder)?.starts_with(shell.home().join(".cache")), "{folder}");
    }
    Ok(())
}

#[test]
fn with_no_home_and_a_noexec_tmp_another_folder_serves() -> Result<()> {
    let script = "mount -t tmpfs none /dev/shm; verbatim run grep libibverbs /proc/self/maps";
    let output = Shell::new()?.run_with_noexec_folders(script)?.success()?;
    assert!(output.stdout.contains("/dev/shm/verbatim-0/"), "{output}");
    Ok(())
}

#[test]
fn with_no_folder_at_all_run_uses_memory_and_env_says_why_it_cannot() -> Result<()> {
    let shell = Shell::new()?;
    let script =
        "mount -t tmpfs -o ro none /var/tmp; verbatim run sh -c 'cat /proc/self/maps; true'";
    let output = shell.run_with_noexec_folders(script)?.success()?;
    assert!(
        output.stdout.contains("memfd:libibverbs.so.1") && output.stderr.is_empty(),
        "{output}"
    );
    let output = shell.run_with_noexec_folders("verbatim env")?;
    assert!(
        !output.succeeded() && output.stderr.contains("/tmp: it is mounted noexec"),
        "{output}"
    );
    Ok(())
}

#[test]
fn the_distributions_programs_and_vendor_libraries_find_every_symbol() -> Result<()> {
    let shell = Shell::new()?;
    let report = shell.stdout(
        "for file in /usr/bin/ibv_* /usr/bin/ib_*_bw /usr/bin/ib_*_lat /usr/bin/rping /usr/bin/rstream \
             /usr/bin/ucmatose /usr/lib/*/libmlx5.so.1 /usr/lib/*/libefa.so.1 /usr/lib/*/libibverbs/*.so
         do verbatim run ldd -r $file; done 2>&1",
    )?;
    let complaints = ["undefined symbol", "not found", "no version information", "not defined"];
    let is_bad = |line: &&str| {
        complaints.iter().any(|it| line.contains(it))
            || line.contains("libibverbs.so.1 =>")
            || line.contains("librdmacm.so.1 =>")
    };
    assert_eq!(report.lines().filter(is_bad).collect::<Vec<_>>(), [""; 0]);
    assert!(report.contains("libmlx5.so.1 =>"), "perftest no longer loads a vendor library");
    Ok(())
}

#[test]
fn the_library_exports_its_list_at_the_systems_versions_and_nothing_else() -> Result<()> {
    let shell = Shell::new()?;
    let exports = |files: &str| -> Result<BTreeSet<String>> {
        let listing = shell.stdout(&format!("nm -D --defined-only {files}"))?;
        let symbols = listing.lines().filter(|line| !line.contains(" A "));
        Ok(symbols.filter_map(|line| Some(line.split(' ').nth(2)?.into())).collect())
    };
    let ours = exports("$(verbatim run printenv LD_LIBRARY_PATH)/libibverbs.so.1")?;
    for symbol in &ours {
        let name = symbol.split('@').next().context("a symbol has a name")?;
        let is_hook = include_str!("../../abi/src/view/calls.rs").contains(&format!("    {name}("));
        assert!(
            is_hook || EXPORTS.contains(&name) || name.starts_with("verbs_register_driver_"),
            "{name}"
        );
    }
    let system = exports("/usr/lib/*/libibverbs.so.1 /usr/lib/*/librdmacm.so.1")?;
    for symbol in system.iter().filter(|symbol| symbol.contains("@@")) {
        let wanted = symbol.split("@@IBVERBS_PRIVATE").next().context("a symbol has a name")?;
        assert!(ours.contains(wanted), "{symbol}");
    }
    Ok(())
}
