//! What a program sees of each fault through libibverbs.

use std::process::Command;

use verbatim_testkit::*;

fn with(options: &[&str], body: impl FnOnce()) -> String {
    Run::new().isolated().options(options.iter().copied()).explanations(body).join("\n")
}

/// Runs `verbatim fault` on this process alone.
fn fault(words: [&str; 2]) {
    let mut command = Command::new(verbatim_program());
    command.arg("fault").args(words).arg(format!("--pid={}", std::process::id()));
    assert!(command.status().unwrap().success());
}

fn every_packet_fault_fires_and_messages_still_arrive(link: &[&str]) {
    let mut faults = Vec::new();
    for name in ["drop", "duplicate", "reorder", "corrupt", "truncate", "delay,time=1ms"] {
        faults.extend(["in", "out"].map(|way| format!("{name},rate=0.02,direction={way}")));
    }
    let said = with(&[link, &["--seed=1", "--fault", &faults.join(";")]].concat(), || {
        let pair = Pair::rc();
        (0..100).for_each(|id| assert_eq!(pair.deliver(id, 10_000).byte_len, 10_000));
    });
    assert!(said.contains("fired") && !said.contains("never fired"), "{said}");
    assert_eq!(said.contains("wrong ICRC"), !link.is_empty(), "{said}");
}

#[test]
fn messages_survive_every_packet_fault_on_shared_memory() {
    every_packet_fault_fires_and_messages_still_arrive(&[]);
}

#[test]
fn messages_survive_every_packet_fault_on_the_wire() {
    every_packet_fault_fires_and_messages_still_arrive(&["--wire"]);
}

#[test]
fn a_held_message_arrives_when_its_fault_is_cleared() {
    with(&["--fault=hold,packet=send"], || {
        let pair = Pair::rc();
        pair.b.receive(1);
        pair.a.qp.post(pair.message(2, 8));
        pair.b.receives.expect_nothing();
        fault(["clear", "hold"]);
        pair.b.receives.expect_success(1);
    });
}

fn a_delayed_message_leaves_when_its_device_closes(link: &[&str]) {
    with(&[link, &["--fault=delay,time=60s,packet=send"]].concat(), || {
        let child = Child::fork(|line| {
            let (end, peer) = End::across(line, Setup::RC);
            line.meet();
            end.complete(Work::write(1, &[end.memory.sge(0..8)], peer.memory));
            end.qp.post(Work::send(2, &[]));
            end.close();
            line.meet();
        });
        let (end, _) = End::across(&child.line, Setup::RC);
        end.receive(3);
        child.line.meet();
        end.receives.expect_success(3);
        child.line.meet();
        child.join();
    });
}

#[test]
fn closing_sends_delayed_packets_on_shared_memory() {
    a_delayed_message_leaves_when_its_device_closes(&[]);
}

#[test]
fn closing_sends_delayed_packets_on_the_wire() {
    a_delayed_message_leaves_when_its_device_closes(&["--wire"]);
}

#[test]
fn a_port_goes_down_and_comes_back_with_its_events() {
    let said = with(&[], || {
        let pair = Pair::new(Setup::IMPATIENT);
        let device = &pair.a.device;
        let news = || (device.try_event().unwrap().event_type, device.port(1).unwrap().state);
        fault(["add", "port-down"]);
        assert_eq!(news(), (IBV_EVENT_PORT_ERR, IBV_PORT_DOWN));
        pair.a.expect(pair.message(1, 8), IBV_WC_RETRY_EXC_ERR);
        fault(["clear", "port-down"]);
        assert_eq!(news(), (IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE));
        Pair::rc().deliver(1, 8);
    });
    assert!(said.contains("the injected fault port-down is stopping its packets"), "{said}");
}

#[test]
fn a_removed_device_refuses_work_and_can_be_torn_down() {
    with(&[], || {
        let Pair { a, b } = Pair::rc();
        fault(["add", "remove-device"]);
        assert_eq!(a.device.try_event().unwrap().event_type, IBV_EVENT_DEVICE_FATAL);
        assert_eq!(a.device.port(1).err(), Some(libc::EIO));
        assert_eq!(a.channel.try_event().err(), Some(libc::EIO));
        a.sends.expect_nothing();
        a.close();
        b.close();
    });
}

#[test]
fn a_doomed_request_fails_in_its_turn_and_the_rest_are_flushed() {
    with(&["--fault=fail-completion,status=REM_ACCESS_ERR,nth=2"], || {
        let pair = Pair::rc();
        pair.b.receive(9);
        pair.a.qp.try_post(&[1, 2, 3].map(|id| pair.message(id, 8))).unwrap();
        pair.a.sends.expect_success(1);
        pair.a.sends.expect(2, IBV_WC_REM_ACCESS_ERR);
        pair.a.sends.expect(3, IBV_WC_WR_FLUSH_ERR);
    });
}

#[test]
fn a_programs_own_doorbell_completion_and_interrupt_can_be_lost() {
    with(&["--fault=lose-doorbell,nth=1;lose-completion,nth=1;lose-interrupt"], || {
        let pair = Pair::rc();
        (1..=2).for_each(|id| pair.b.receive(id));
        pair.b.receives.arm();
        pair.a.qp.post(pair.message(1, 8));
        pair.b.receives.expect_nothing();
        pair.a.qp.post(pair.message(2, 8));
        pair.b.receives.expect_success(1);
        pair.a.sends.expect_success(2);
        pair.b.channel.expect_no_event();
    });
}

#[test]
fn the_report_has_refusals_error_completions_and_leaks() {
    // The copy of this test that runs the body exits without removing a folder of its own.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = folder.path().join("report.json");
    with(&["--fault=fail-completion", "--report", file.to_str().unwrap()], || {
        let pair = Pair::rc();
        pair.a.expect(pair.message(1, 8), IBV_WC_GENERAL_ERR);
        assert!(pair.a.device.port(9).is_err());
        pair.a.close();
    });
    let report = verbatim_control::report::Report::read(&file).unwrap();
    assert_eq!((report.totals.refusals, report.totals.error_completions), (1, 1));
    let leaks = &report.processes[0].leaks;
    assert_eq!((leaks["qp"], leaks["cq"], leaks["context"]), (1, 2, 1));
}
