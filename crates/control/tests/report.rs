//! The report file, under many writers.

use verbatim_control::report::*;

fn process(pid: u32, fired: u64) -> Process {
    let refusal = Finding { subject: "call".into(), message: format!("no {pid}"), count: 2 };
    Process {
        id: pid.to_string(),
        pid,
        exited: true,
        faults: vec![FaultCount { fault: "drop".into(), fired }],
        refusals: Findings(vec![refusal]),
        ..Process::default()
    }
}

#[test]
fn writers_at_once_lose_nothing_and_the_file_stays_bounded() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("report.json");
    Report::begin(path, vec!["drop".into(), "delay".into()]).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                for pid in 1..=70 {
                    Report::update(path, &process(writer * 100 + pid, 3)).unwrap();
                }
            });
        }
    });
    let report = Report::read(path).unwrap();
    let expected =
        Totals { faults_fired: 840, faults_unfired: 1, refusals: 560, ..Totals::default() };
    assert_eq!(report.totals, expected);
    assert_eq!(report.processes.len(), PROCESSES_MOST + 1);
}

#[test]
fn a_new_run_keeps_only_processes_that_still_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("report.json");
    let running = Process { exited: false, ..process(std::process::id(), 1) };
    for process in [&process(1, 5), &running, &running] {
        Report::update(path, process).unwrap();
    }
    Report::begin(path, vec![]).unwrap();
    assert_eq!(Report::read(path).unwrap().processes, [running]);
}

#[test]
fn findings_past_the_limit_are_still_counted() {
    let mut findings = Findings::default();
    (0..1000).for_each(|pid| _ = findings.add(process(pid, 0).refusals.0.remove(0)));
    assert_eq!((findings.0.len(), findings.total()), (FINDINGS_MOST + 1, 2000));
}

#[test]
fn a_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let error = Report::begin(folder.path(), vec![]).unwrap_err();
    assert_eq!(error.to_string(), "it is not a regular file");
}
