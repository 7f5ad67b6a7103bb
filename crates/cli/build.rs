//! Builds the two shared objects that the program embeds.
//!
//! A `cdylib` cannot carry symbol versions, so `verbatim-abi` is built as a static library by a nested
//! cargo and linked here. All code goes into `libibverbs.so.1`, so that there is one copy of the
//! state; `librdmacm.so.1` holds only its name, its version nodes and a dependency on the first.

use std::hash::{DefaultHasher, Hasher};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

macro_rules! symbols {
    ($($version:literal { $($name:ident $(=> $convention:ident)?,)* })*) => {
        const SYMBOLS: &[(&str, &[&str])] = &[$(($version, &[$(stringify!($name)),*])),*];
    };
}
include!("../abi/src/symbols.rs");

macro_rules! path_calls {
    ($($name:ident $arguments:tt -> $result:ty => $how:ident $which:tt;)*) => {
        const PATH_CALLS: &[&str] = &[$(stringify!($name)),*];
    };
}
include!("../abi/src/view/calls.rs");

const VERBS: &str = "libibverbs.so.1";
const CM: &str = "librdmacm.so.1";

/// The private tags of past releases of rdma-core, and of many to come.
const PRIVATE_TAGS: RangeInclusive<u32> = 22..=99;

/// Rust's own symbols. `local: *` would also hide the exports that have no version.
const HIDDEN: &str = "_R*; _ZN*; rust_*; __rust*; anon.*; DW.*; __bss_start; _edata; _end; verbatim_hook_*; __wrap_*;";

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    if env::var_os("CLIPPY_ARGS").is_some() {
        // Clippy never runs the program.
        for name in [VERBS, CM] {
            fs::write(out.join(name), []).expect("OUT_DIR is writable");
        }
    } else {
        link_verbs(&out, &build_archive(&out));
        link_cm(&out);
    }

    let mut digest = DefaultHasher::new();
    for name in [VERBS, CM] {
        digest.write(&fs::read(out.join(name)).expect("the library was just written"));
    }
    println!("cargo::rustc-env=LIBRARIES_DIGEST={:016x}", digest.finish());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("cargo sets {name}: {error}"))
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{:?} failed: {status}", command.get_program());
}

fn build_archive(out: &Path) -> PathBuf {
    let profile = if variable("PROFILE") == "release" { "library" } else { "library-dev" };
    let target = variable("TARGET");
    // Sharing the outer build's folder would wait for its lock for ever. One beside OUT_DIR serves
    // every variant of this script that `build`, `check` and `test` compile.
    let folder = out.ancestors().nth(2).expect("OUT_DIR is nested").join("verbatim-library");
    run(Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "verbatim-abi"])
        .args(["--profile", profile, "--target", &target])
        .env("CARGO_TARGET_DIR", &folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder));
    let archive = folder.join(target).join(profile).join("libverbatim_abi.a");
    watch_sources(&archive.with_extension("d"));
    archive
}

/// Reruns this script when a manifest changes, or a file named in the nested build's Makefile rule.
fn watch_sources(rule: &Path) {
    let rule = fs::read_to_string(rule).expect("cargo writes a dep-info file");
    let rule = rule.replace("\\ ", "\0");
    let sources = rule.split_whitespace().skip(1).map(|path| path.replace('\0', " ").into());
    let crates = fs::read_dir("..").expect("the workspace is readable").flatten();
    let manifests = crates.map(|entry| entry.path().join("Cargo.toml")).filter(|it| it.exists());
    let workspace = ["../../Cargo.toml", "../../Cargo.lock"].map(PathBuf::from);
    for path in sources.chain(manifests).chain(workspace) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

fn linker(out: &Path, name: &str, version_script: &str) -> Command {
    let script = format!("{name}.map");
    fs::write(out.join(&script), version_script).expect("OUT_DIR is writable");
    let mut command = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    command.current_dir(out).args(["-shared", "-o", name]);
    command.arg(format!("-Wl,-soname,{name},--version-script,{script},-z,noexecstack"));
    command
}

fn link_verbs(out: &Path, archive: &Path) {
    let versioned = SYMBOLS.iter().filter(|(version, _)| !version.is_empty());
    let mut nodes: Vec<_> = versioned
        .map(|(version, names)| format!("{version} {{ global: {}; }};", names.join("; ")))
        .collect();
    nodes.extend(PRIVATE_TAGS.map(|tag| format!("IBVERBS_PRIVATE_{tag} {{ }};")));
    nodes.push(format!("VERBATIM_INTERNAL {{ local: {HIDDEN} }};"));

    let names = SYMBOLS.iter().flat_map(|(_, names)| *names);
    let register = |tag| format!("-Wl,--defsym,verbs_register_driver_{tag}=ibv_register_driver");
    let hook =
        |name| format!("-Wl,--undefined,verbatim_hook_{name},--defsym,{name}=verbatim_hook_{name}");
    run(linker(out, VERBS, &nodes.join("\n"))
        .args(names.map(|name| format!("-Wl,--undefined,{name}")))
        // Each vendor library's constructor calls the one with its own tag.
        .args(PRIVATE_TAGS.map(register))
        .args(PATH_CALLS.iter().map(hook))
        .arg("-Wl,--undefined,verbatim_hook_load,-init,verbatim_hook_load")
        .arg("-Wl,--wrap,close,--undefined,__wrap_close")
        .arg(archive)
        .arg("-Wl,--gc-sections,--strip-debug,--no-undefined-version,-Bsymbolic-functions")
        // The progress thread and the fork handlers outlive any dlclose.
        .arg("-Wl,-z,nodelete,-z,defs,-z,relro,-z,now")
        .args(["-Wl,--as-needed", "-lgcc_s", "-lutil", "-lrt", "-lpthread", "-lm", "-ldl"]));
}

fn link_cm(out: &Path) {
    let versions = SYMBOLS.iter().filter(|(version, _)| version.starts_with("RDMACM"));
    let nodes: Vec<_> = versions.map(|(version, _)| format!("{version} {{ }};")).collect();
    run(linker(out, CM, &nodes.join("\n")).args([
        "-nostdlib",
        "-Wl,-rpath,$ORIGIN,--no-as-needed",
        VERBS,
    ]));
}
