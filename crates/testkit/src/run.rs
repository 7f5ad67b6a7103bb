//! Runs a test's body in a new process under `verbatim run`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, Command};

const INSIDE: &str = "TESTKIT_INSIDE";
/// Not zero, which the harness would also give had it run no test.
const BODY_PASSED: i32 = 42;
const HANG_SECONDS: u32 = 120;

/// Runs `body` on verbatim, or on the system's device when the suite is told to.
///
/// On verbatim it gets a network of its own, so that its listeners meet no other test's.
pub fn under_verbatim(body: impl FnOnce()) {
    Run { isolated: !on_system(), ..Run::new() }.explanations(body);
}

/// Like [`under_verbatim`], for behaviour that the system's device need not share.
pub fn under_verbatim_only(body: impl FnOnce()) {
    if !on_system() {
        under_verbatim(body);
    }
}

/// Whether the suite is running on the system's libibverbs.
pub fn on_system() -> bool {
    env::var_os("TESTKIT_SYSTEM").is_some()
}

/// Whether the suite is running with real packets in place of shared memory.
pub fn on_the_wire() -> bool {
    env::var("TESTKIT_OPTIONS").is_ok_and(|options| options.contains("--wire"))
}

/// How to start a test's process. A test can start only one.
#[derive(Default)]
pub struct Run {
    options: Vec<OsString>,
    isolated: bool,
}

impl Run {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds options for `verbatim run`.
    pub fn options<T: Into<OsString>>(mut self, options: impl IntoIterator<Item = T>) -> Self {
        self.options.extend(options.into_iter().map(Into::into));
        self
    }

    /// Gives the test a network namespace with only loopback, in which it is root.
    pub fn isolated(self) -> Self {
        Self { isolated: true, ..self }
    }

    /// Runs `body`, fails if it does, and returns the lines that verbatim wrote to standard error.
    pub fn explanations(self, body: impl FnOnce()) -> Vec<String> {
        if env::var_os(INSIDE).is_some() {
            // SAFETY: `alarm` has no preconditions.
            unsafe { libc::alarm(HANG_SECONDS) };
            body();
            process::exit(BODY_PASSED);
        }
        let thread = std::thread::current();
        let test = thread.name().expect("the harness names each thread after its test");
        let words = self.command_line();
        let output = Command::new(&words[0])
            .args(&words[1..])
            .args([test, "--exact", "--nocapture", "--include-ignored"])
            .env(INSIDE, "1")
            .output()
            .unwrap_or_else(|error| panic!("cannot start {words:?}: {error}"));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(BODY_PASSED), "{}\n{stderr}", output.status);
        stderr.lines().filter(|line| line.starts_with("verbatim: ")).map(str::to_owned).collect()
    }

    fn command_line(self) -> Vec<OsString> {
        let mut words: Vec<OsString> = Vec::new();
        if self.isolated || env::var_os("TESTKIT_NAMESPACE").is_some() {
            let raise_loopback = r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@""#;
            words.extend(["unshare", "-rn", "sh", "-c", raise_loopback, "sh"].map(Into::into));
        }
        if !on_system() {
            words.extend([verbatim_program().into(), "run".into()]);
            let suite_options = env::var("TESTKIT_OPTIONS").unwrap_or_default();
            words.extend(suite_options.split_whitespace().map(Into::into));
            words.extend(self.options);
            words.push("--".into());
        }
        words.push(env::current_exe().unwrap().into());
        words
    }
}

/// The `verbatim` that cargo built for this test.
pub fn verbatim_program() -> PathBuf {
    // Older cargo sets the variable only while compiling; tests sit one folder below programs.
    env::var_os("CARGO_BIN_EXE_verbatim")
        .map_or_else(|| env::current_exe().unwrap().with_file_name("../verbatim"), PathBuf::from)
}
