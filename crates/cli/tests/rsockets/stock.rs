//! The distribution's programs, run by an ordinary user in a private network.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use verbatim_lab::cm::verify_stream as verify;
use verbatim_lab::{Host, Place, Setup, Verbatim, words};

use crate::fixture::noise;

/// Runs `test` through shared memory, and then as RoCEv2.
fn on_both_links(test: impl Fn(&Setup) -> Result<()>) -> Result<()> {
    let (host, verbatim) = (Host::alone(1500)?, Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))?);
    for place in [verbatim.place(), Place { options: words("--wire"), ..verbatim.place() }] {
        test(&Setup::both(place).between(&host, &host))?;
    }
    Ok(())
}

#[test]
fn rstream_verifies_its_data_however_it_waits() -> Result<()> {
    on_both_links(|setup| {
        ["-T b", "-T n", "-T a"].into_iter().try_for_each(|wait| {
            verify(setup, &format!("rstream {wait} -S 33 -C 500 -I 2"))?;
            verify(setup, &format!("rstream {wait} -S 300001 -C 2 -I 2 -B 20000"))
        })
    })
}

#[test]
fn riostream_verifies_its_data() -> Result<()> {
    // With more than one transfer in a turn, the program overwrites what it has yet to check.
    on_both_links(|setup| verify(setup, "riostream -S 200000 -C 1 -I 5"))
}

#[test]
fn rcopy_copies_a_file() -> Result<()> {
    on_both_links(|setup| {
        let (folder, data) = (tempfile::tempdir()?, noise(3_000_001));
        let [from, to] = ["from", "to"].map(|name| folder.path().join(name));
        fs::write(&from, &data)?;
        for path in [folder.path(), &from] {
            fs::set_permissions(path, fs::Permissions::from_mode(0o777))?;
        }
        let mut server = setup.server.start(&words("rcopy -p 7427"))?;
        server.wait_until("rcopy to listen", |server| server.listens_for_connections(7427))?;
        let line = format!("rcopy {} {}:{} -p 7427", from.display(), setup.address, to.display());
        let client = setup.client.run(&line)?;
        ensure!(fs::read(&to)? == data, "{client}");
        Ok(())
    })
}
