//! Debian's Ceph, whose daemons open the device, then fork and change user.

use anyhow::{Result, ensure};
use verbatim_lab::{Host, Output, PATIENCE, Place, User, Verbatim, words};

/// The default buffers take a gigabyte in each process.
const RDMA: &str = "ms_type=async+rdma ms_async_rdma_buffer_size=16384 \
    ms_async_rdma_receive_buffers=8192 ms_async_rdma_receive_queue_len=256 \
    ms_async_rdma_send_buffers=256";

const IWARP: &str =
    "ms_async_rdma_type=iwarp ms_async_rdma_cm=true ms_async_rdma_support_srq=false";

fn cluster(options: &str, settings: &str) -> Result<Output> {
    let host = Host::alone(1500)?;
    let place = Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))?.place().on(&host);
    let place =
        Place { options: words(options), user: User::Owner, own_pid_namespace: true, ..place };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/iwarp/ceph-cluster");
    let line = [vec![script.into()], words(&format!("{} {RDMA} {settings}", host.ipv4()))].concat();
    place.start(&line)?.finish(4 * PATIENCE)
}

fn stores_an_object(options: &str, settings: &str) -> Result<()> {
    let output = cluster(options, settings)?.success()?;
    ensure!(output.mentions("object read back whole"), "{output}");
    Ok(())
}

#[test]
fn ceph_stores_an_object_over_roce() -> Result<()> {
    stores_an_object("", "")
}

#[test]
fn ceph_stores_an_object_over_iwarp() -> Result<()> {
    stores_an_object("--transport iwarp", IWARP)
}

#[test]
fn under_strict_the_osd_aborts_as_on_linux_after_a_line_that_says_why() -> Result<()> {
    // They keep each process within the usual limit of 8 MiB of locked memory.
    let small = "ms_async_rdma_buffer_size=4096 ms_async_rdma_receive_buffers=1024 \
        ms_async_rdma_receive_queue_len=64 ms_async_rdma_send_buffers=64";
    let output = cluster("--transport iwarp --strict", &format!("{IWARP} {small}"))?;
    let after_the_cause = output.stderr.split_once("opened before a fork").map(|it| it.1);
    let aborted = after_the_cause.is_some_and(|rest| rest.contains("ceph_abort"));
    ensure!(aborted && !output.succeeded(), "{output}");
    Ok(())
}
