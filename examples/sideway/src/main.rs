//! Connects two queue pairs with the `sideway` crate, and checks a send, a write and a read.
//!
//!     cargo build && verbatim run -- target/debug/sideway-example
//!
//! To run every test of your own crate this way, put this in its `.cargo/config.toml`:
//!
//!     [target.'cfg(target_os = "linux")']
//!     runner = "verbatim run --"

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::{AddressHandleAttribute, Gid};
use sideway::ibverbs::completion::GenericCompletionQueue;
use sideway::ibverbs::device::DeviceList;
use sideway::ibverbs::device_context::Mtu;
use sideway::ibverbs::queue_pair::{
    PostSendGuard, QueuePair, QueuePairAttribute, QueuePairState, SendOperationFlags,
    SetScatterGatherEntry, WorkRequestFlags,
};

const PORT: u8 = 1;
const MESSAGE: &[u8; 16] = b"hello, verbatim!";

fn access() -> AccessFlags {
    AccessFlags::LocalWrite | AccessFlags::RemoteWrite | AccessFlags::RemoteRead
}

fn connect(qp: &mut impl QueuePair, peer: u32, gid: &Gid) -> Result<()> {
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::Init)
            .setup_pkey_index(0)
            .setup_port(PORT)
            .setup_access_flags(access()),
    )?;
    let mut path = AddressHandleAttribute::new();
    path.setup_port(PORT).setup_grh_src_gid_index(0).setup_grh_dest_gid(gid).setup_grh_hop_limit(1);
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::ReadyToReceive)
            .setup_address_vector(&path)
            .setup_path_mtu(Mtu::Mtu1024)
            .setup_dest_qp_num(peer)
            .setup_rq_psn(0)
            .setup_max_dest_read_atomic(1)
            .setup_min_rnr_timer(12),
    )?;
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::ReadyToSend)
            .setup_sq_psn(0)
            .setup_timeout(14)
            .setup_retry_cnt(7)
            .setup_rnr_retry(7)
            .setup_max_read_atomic(1),
    )?;
    Ok(())
}

fn wait_for(mut count: usize, queue: &GenericCompletionQueue) -> Result<()> {
    let start = Instant::now();
    while count > 0 {
        for completion in queue.start_poll().into_iter().flatten() {
            ensure!(completion.status() == 0, "request {} failed", completion.wr_id());
            count -= 1;
        }
        if start.elapsed() > Duration::from_secs(30) {
            bail!("{count} completions never came");
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let devices = DeviceList::new()?;
    let context = devices.iter().next().context("no device: use `verbatim run`")?.open()?;
    let gid = context.query_gid_table()?.first().context("the port has no GID")?.gid();
    let domain = context.alloc_pd()?;
    let queue = GenericCompletionQueue::from(context.create_cq_builder().build_ex()?);

    // The message, and places for it to be sent, written and read to.
    let mut memory = vec![*MESSAGE, [0; 16], [0; 16], [0; 16]];
    let start = memory.as_mut_ptr() as usize;
    // SAFETY: `memory` outlives the region, and is not touched while requests are under way.
    let region = unsafe { domain.reg_mr(start, size_of_val(&memory[..]), access())? };
    let [source, sent, written, read] = [0, 1, 2, 3].map(|at| (start + at * MESSAGE.len()) as u64);
    let (key, length) = (region.lkey(), MESSAGE.len() as u32);

    let mut builder = domain.create_qp_builder();
    builder.setup_send_cq(queue.clone()).setup_recv_cq(queue.clone()).setup_send_ops_flags(
        SendOperationFlags::Send | SendOperationFlags::Write | SendOperationFlags::Read,
    );
    let (mut client, mut server) = (builder.build_ex()?, builder.build_ex()?);
    connect(&mut client, server.qp_number(), &gid)?;
    connect(&mut server, client.qp_number(), &gid)?;

    let (mut receives, mut requests) = (server.start_post_recv(), client.start_post_send());
    let flags = WorkRequestFlags::Signaled;
    // SAFETY: every range lies in the region.
    unsafe {
        receives.construct_wr(0).setup_sge(key, sent, length);
        requests.construct_wr(1, flags).setup_send().setup_sge(key, source, length);
        let write = requests.construct_wr(2, flags).setup_write(region.rkey(), written);
        write.setup_sge(key, source, length);
        let fetch = requests.construct_wr(3, flags).setup_read(region.rkey(), source);
        fetch.setup_sge(key, read, length);
    }
    receives.post()?;
    requests.post()?;
    wait_for(4, &queue)?;

    ensure!(memory == [*MESSAGE; 4], "the wrong bytes arrived: {memory:?}");
    println!("sent, wrote and read {length} bytes");
    Ok(())
}
