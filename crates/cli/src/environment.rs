//! The variables that give a program the device.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::error::Error;
use crate::libraries::{self, Libraries};
use crate::options::{Options, Variables};

/// What to add to the environment of a program that this process starts.
pub fn for_child(options: &Options) -> Result<Variables, Error> {
    let settings = options.variables()?;
    let libraries = Libraries::in_folder().or_else(|none| Libraries::in_memory().or(Err(none)))?;
    Ok(with_loader_variables(settings, &libraries))
}

/// Prints the variables as commands for a POSIX shell.
pub fn print_exports(options: &Options) -> Result<(), Error> {
    let mut script = Vec::new();
    for (name, value) in with_loader_variables(options.variables()?, &Libraries::in_folder()?) {
        let pieces: Vec<_> = value.as_bytes().split(|&byte| byte == b'\'').collect();
        script.extend(format!("export {name}='").bytes());
        script.extend(pieces.join(&br"'\''"[..]));
        script.extend(b"'\n");
    }
    io::stdout().write_all(&script).map_err(Error::Output)
}

fn with_loader_variables(mut variables: Variables, libraries: &Libraries) -> Variables {
    // Preloading by full path is what beats a program's DT_RPATH. The user's own entries stay in
    // front, where they can wrap verbs calls; another copy of the libraries gives way.
    let mut preload = entries("LD_PRELOAD", b": ");
    preload.retain(|entry| !entry.is_empty() && !libraries::is_replaced(entry.as_ref()));
    preload.extend(libraries.files.iter().map(OsString::from));
    variables.insert("LD_PRELOAD", join(&preload));

    // This serves dlopen("libibverbs.so"), and programs that clear LD_PRELOAD.
    if let Some(folder) = &libraries.folder {
        let mut search = entries("LD_LIBRARY_PATH", b":");
        search.retain(|entry| entry != folder);
        search.insert(0, folder.into());
        variables.insert("LD_LIBRARY_PATH", join(&search));
        variables.insert(verbatim_settings::FOLDER, folder.into());
    }

    if env::var_os("DAT_OVERRIDE").is_none() {
        variables.insert("DAT_OVERRIDE", verbatim_settings::DAT_CONF.into());
    }

    // AddressSanitizer otherwise refuses to start behind a preloaded library.
    let any_order = OsString::from("verify_asan_link_order=0");
    let mut sanitizer = entries("ASAN_OPTIONS", b":");
    if !sanitizer.contains(&any_order) {
        sanitizer.insert(0, any_order);
    }
    variables.insert("ASAN_OPTIONS", join(&sanitizer));
    variables
}

/// An empty variable has no entries; one empty entry would put the working folder on a search path.
fn entries(variable: &str, separators: &[u8]) -> Vec<OsString> {
    let Some(list) = env::var_os(variable).filter(|list| !list.is_empty()) else { return vec![] };
    let list = list.into_vec();
    list.split(|byte| separators.contains(byte)).map(|it| OsStr::from_bytes(it).into()).collect()
}

fn join(entries: &[OsString]) -> OsString {
    entries.join(OsStr::new(":"))
}
