//! Open MPI jobs that run `mpi_job.rs` over UCX.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};

use crate::{Host, Output, PATIENCE, Place, Verbatim, words};

/// The UCX transports that use the device and nothing else.
pub const OVER_VERBS: &str = "rc_verbs,ud_verbs,self";

/// Stands in for ssh: it hands the command to whoever waits for it on that host.
const AGENT: &str = "#!/bin/sh\nhost=$1; shift; echo \"$*\" >\"${0%/*}/$host\"\n";

/// A command line for a job with the given UCX `transports`. `arguments` go to the program.
pub fn line(
    staged: &Verbatim,
    options: &str,
    transports: &str,
    arguments: &str,
) -> Result<Vec<String>> {
    let program = staged.add(concat!(env!("OUT_DIR"), "/mpi_job"))?;
    // In a user namespace, the ordinary user goes by the name of root.
    let mut line = words(&format!(
        "mpirun --allow-run-as-root --mca pml ucx --mca osc ucx --mca btl self \
         -x UCX_TLS={transports} {options}"
    ));
    line.push(program.display().to_string());
    Ok([line, words(arguments)].concat())
}

/// Runs the checking job with a rank on each host.
pub fn across(place: &Place, hosts: &[Host]) -> Result<Output> {
    let staged = place.verbatim.as_ref().context("the job runs under verbatim")?;
    let folder = tempfile::tempdir()?;
    fs::set_permissions(&folder, Permissions::from_mode(0o1777))?;
    let (at, agent) = (folder.path().display(), folder.path().join("agent"));
    fs::write(&agent, AGENT)?;
    fs::set_permissions(&agent, Permissions::from_mode(0o755))?;

    let addresses: Vec<_> = hosts.iter().map(|host| host.ipv4().to_string()).collect();
    let mut daemons = Vec::new();
    for (host, address) in hosts.iter().zip(&addresses).skip(1) {
        // The hosts have one name and one file system, so each needs its own session folder.
        let script = r#"mkdir "$TMPDIR"; mkfifo "$1"; echo ready; exec sh "$1""#;
        let line = [
            "env",
            &format!("TMPDIR={at}/{address}.d"),
            "sh",
            "-ec",
            script,
            "sh",
            &format!("{at}/{address}"),
        ];
        let mut daemon = place.on(host).start(&line)?;
        daemon.wait_for_text("ready")?;
        daemons.push(daemon);
    }
    let options = format!(
        "--host {} --mca plm_rsh_agent {at}/agent --mca plm_rsh_no_tree_spawn 1 \
         --leave-session-attached --bind-to none",
        addresses.join(",")
    );
    let mut first = place.on(&hosts[0]);
    // Open MPI warns of a user who has no login shell.
    first.environment.push(("SHELL".into(), "/bin/sh".into()));
    let job = first.start(&line(staged, &options, OVER_VERBS, "")?)?;
    job.finish(2 * PATIENCE)
}
