//! `verbatim status`, asked about the test's own process.

use std::process::{self, Command};

use serde_json::Value;
use verbatim_testkit::*;

fn status(pid: u32, options: &[&str]) -> String {
    let mut command = Command::new(verbatim_program());
    let output = command.arg("status").arg(pid.to_string()).args(options).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn expect_stuck(qp: &Qp, why: &str) {
    let line = format!("STUCK queue pair {:#x}: {why}", qp.number());
    eventually(&line, || status(process::id(), &[]).contains(&line));
}

#[test]
fn json_lists_the_objects_and_counts_but_no_keys() {
    under_verbatim_only(|| {
        let pair = Pair::rc();
        (1..=3).for_each(|id| _ = pair.deliver(id, 1000));
        let text = status(process::id(), &["--json"]);
        let process = &serde_json::from_str::<Value>(&text).unwrap()["processes"][0];
        assert_eq!(
            (&process["stuck"], &process["region_count"]),
            (&Value::Array(vec![]), &2.into())
        );
        let mut listed = process["queue_pairs"].as_array().unwrap().iter();
        let sender = listed.find(|qp| qp["number"] == pair.a.qp.number()).unwrap();
        assert_eq!(sender["peer"]["number"], pair.b.qp.number());
        assert!(sender["state"] == "RTS" && sender["sends_completed"] == 3, "{sender}");
        assert_eq!(sender["bytes_posted"], 3000);
        assert!(!text.contains("key"));
    });
}

#[test]
fn a_send_that_waits_for_a_receive_is_stuck_until_one_is_posted() {
    under_verbatim_only(|| {
        let pair = Pair::new(Setup { rnr_retry: 7, ..Setup::RC });
        pair.a.qp.post(pair.message(1, 8));
        expect_stuck(&pair.a.qp, "the peer has no receive posted");
        pair.b.receive(2);
        pair.a.sends.expect_success(1);
        assert!(!status(process::id(), &[]).contains("STUCK"));
    });
}

#[test]
fn a_failed_queue_pair_names_its_cause_without_the_key() {
    under_verbatim_only(|| {
        let pair = Pair::rc();
        let nowhere = Remote { address: 8, key: 0x1234_5678 };
        pair.a.expect(Work::write(1, &[pair.a.memory.sge(0..8)], nowhere), IBV_WC_REM_ACCESS_ERR);
        expect_stuck(&pair.b.qp, "it failed (remote key)");
        assert!(!status(process::id(), &["--json"]).contains("0x12345678"));
    });
}

#[test]
fn the_log_traces_calls_and_on_request_the_data_path() {
    for (log, has_data) in [("calls", false), ("data", true)] {
        let mut command = Command::new(verbatim_program());
        let test = "status::a_send_for_the_log";
        command.arg("run").arg(std::env::current_exe().unwrap()).args([
            test,
            "--exact",
            "--ignored",
        ]);
        let log =
            String::from_utf8(command.env("VERBATIM_LOG", log).output().unwrap().stderr).unwrap();
        assert!(
            log.contains("ibv_create_qp: ok") && log.contains("ibv_query_port: errno 22"),
            "{log}"
        );
        assert_eq!(log.contains("ibv_post_send"), has_data, "{log}");
        assert_eq!(log.contains("wr_id 0x7 status 0 opcode 128 bytes 100"), has_data, "{log}");
    }
}

#[test]
#[ignore = "the test of the log runs it"]
fn a_send_for_the_log() {
    let pair = Pair::rc();
    pair.deliver(7, 100);
    assert!(pair.a.device.port(9).is_err());
}
