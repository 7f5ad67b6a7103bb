//! The command line and the report, on stock programs.

use anyhow::Result;

use crate::recipes::prelude;
use crate::{check, script};

#[test]
fn a_mistake_keeps_the_program_from_starting() -> Result<()> {
    let output = script("verbatim run --fault drop,rat=1 -- echo started || echo status $?")?;
    assert!(!output.mentions("started\n"));
    check(&output, "...column 6: \"rat\" is not a key of drop; did you mean \"rate\"?\nstatus 2")
}

#[test]
fn a_list_of_faults_to_clear_is_refused() -> Result<()> {
    let output = script("verbatim fault clear 'drop;hold' || echo status $?")?;
    check(&output, "...column 5: this is a list...\nstatus 2")
}

#[test]
fn a_fault_that_never_fires_is_named_and_can_fail_a_job() -> Result<()> {
    let text = "verbatim run --report r.json --fault drop -- ibv_devices
        verbatim report r.json --fail-on leaks,refusals
        verbatim report r.json --fail-on unfired || echo status $?";
    let expected = "verbatim: repeat these faults with --seed ...
        verbatim: fault drop never fired
        verbatim: the report has unfired faults
        status 1";
    check(&script(text)?, expected)
}

#[test]
fn one_report_serves_children_that_run_at_once_or_are_killed() -> Result<()> {
    let text = "verbatim run --report r.json --fault fail,call=ibv_create_cq -- sh -c '
            cd /; for n in 1 2 3 4; do ibv_rc_pingpong -g 0 & done; wait
            rping -s -a 127.0.0.1 -p 7000 &
            until grep -q /listen/7000/ /proc/net/unix; do sleep 0.1; done; kill -KILL $!; wait'
        verbatim report r.json --fail-on unfired";
    let expected = "fault fail,call=ibv_create_cq: fired 4 times\nrping (pid ...): killed or...";
    check(&script(text)?, expected)
}

#[test]
fn a_stopped_process_times_out_and_is_left_unchanged() -> Result<()> {
    let text = "verbatim run -- rping -s -a 127.0.0.1 -p 7000 &
        listening 7000; kill -STOP $!
        said '^State:.T' /proc/$!/status
        verbatim fault add drop --pid $! || echo status $?
        kill -CONT $!
        echo \"faults: [$(verbatim fault list --pid $!)]\"
        verbatim fault list --pid 1 || true";
    let expected = "verbatim: process ...: it gave no answer in time; if it is stopped...
        status 1
        faults: []
        verbatim: no process 1 of this user...";
    check(&script(&format!("{}{text}", prelude()?))?, expected)
}

#[test]
fn ten_thousand_connections_finish_with_signals_lost_at_random() -> Result<()> {
    let text = "ulimit -n 1024
        set -- --fault lose-doorbell,qp=gsi,rate=0.01 --fault lose-interrupt,qp=gsi,rate=0.01 \
            --fault lose-completion,qp=gsi,rate=0.002 --report r.json --quiet
        verbatim run \"$@\" -- cmtime -b 127.0.0.1 -p 7000 &
        listening 7000
        verbatim run \"$@\" -- cmtime -s 127.0.0.1 -p 7000 -c 10000 >client.log 2>&1
        cat client.log
        if grep -E 'error|failure' client.log; then exit 1; fi
        verbatim report r.json --fail-on unfired,error-completions";
    // With or without faults, cmtime destroys the queue pair that owns its two completion queues
    // while all the others still use them. Nothing else may be left.
    let expected = "disconnect ...
        destroy ...
        cmtime (pid ...): 2 x cq never destroyed
        cmtime (pid ...): 2 x channel never destroyed
        leaks: 4";
    check(&script(&format!("{}{text}", prelude()?))?, expected)
}
