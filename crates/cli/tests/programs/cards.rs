//! `--like` and `--config`.

use anyhow::Result;
use verbatim_lab::{Output, PATIENCE, Pair, Place, Setup, cm, words};

use crate::devices::assert_says;
use crate::verbatim;

const DEVINFO: &str = include_str!("samples/devinfo.txt");
const CONFIG: &str = include_str!("samples/verbatim.toml");

fn like(card: &str) -> Result<Place> {
    Ok(Place { options: vec!["--like".into(), card.into()], ..verbatim()?.place() })
}

/// Runs `ibv_devinfo -v` with `option` naming a file that holds `text`.
fn shown_with(option: &str, text: &str) -> Result<Output> {
    let verbatim = verbatim()?;
    let file = verbatim.program().with_file_name("given.txt");
    std::fs::write(&file, text)?;
    let options = vec![option.into(), file.display().to_string()];
    Place { options, ..verbatim.place() }.start(&words("ibv_devinfo -v"))?.finish(PATIENCE)
}

#[track_caller]
fn assert_refused(output: &Output, message: &str) {
    assert_eq!(output.status.and_then(|status| status.code()), Some(2), "{output}");
    assert!(output.stderr.contains(message) && output.stdout.is_empty(), "{output}");
}

#[test]
fn each_card_shows_its_limits_features_and_gids() -> Result<()> {
    for (card, phrases) in [
        ("connectx3", ["phys_port_cnt: 2", "max_qp_wr: 16351", "RoCE v1 GID[ 1]: fe80:"]),
        ("ConnectX-6", ["max_sge: 30", "gid_tbl_len: 255", "RoCE v1 GID[ 3]: ::ffff:"]),
        ("e810", ["ATOMIC_NONE", "max_srq: 0", "RoCE v2 GID[ 1]: ::ffff:"]),
        ("rxe,max_sge=5", ["max_cqe: 32767", "max_sge: 5", "GID[ 0]: fe80:"]),
    ] {
        assert_says(&like(card)?.run("ibv_devinfo -v")?, &phrases);
    }
    Ok(())
}

#[test]
fn programs_run_on_each_card_by_its_first_gid_and_by_the_connection_manager() -> Result<()> {
    for card in ["connectx3", "connectx6", "e810", "rxe"] {
        let setup = Setup::both(like(card)?);
        Pair::symmetric(words("ibv_rc_pingpong -g 0 -n 10 -e")).run(&setup)?;
        let rping = "rping -a {server} -p {port} -C 2 -V";
        cm::pair(&format!("{rping} -s"), &format!("{rping} -c")).run(&setup)?;
    }
    Ok(())
}

#[test]
fn what_a_card_lacks_is_refused_by_name() -> Result<()> {
    for (program, lacks) in
        [("ibv_uc_pingpong", "UC queue"), ("ibv_srq_pingpong", "shared receive")]
    {
        let output = like("e810")?.start(&[program, "-g", "1"])?.finish(PATIENCE)?;
        assert!(!output.succeeded() && output.mentions(lacks), "{output}");
    }
    let error = Pair::symmetric(words("ib_atomic_lat -F -n 5")).run(&Setup::both(like("e810")?));
    assert!(error.is_err_and(|error| error.to_string().contains("not support atomic operations")));
    Ok(())
}

#[test]
fn a_pasted_card_reads_the_same_however_it_was_pasted() -> Result<()> {
    let clean = shown_with("--like", DEVINFO)?;
    let limits = ["max_qp: 5000 max_qp_wr: 1000", "max_sge: 7", "max_qp_init_rd_atom: 8"];
    assert_says(&clean, &limits);
    assert_says(&clean, &["port: 2", "ATOMIC_NONE", "gid_tbl_len: 16", "max_msg_sz: 0x800000"]);
    assert!(!["XRC", "MEM_WINDOW", "ODP_SUPPORT", "RoCE v1"].iter().any(|it| clean.mentions(it)));
    for pasted in [
        format!("\u{feff}{}", DEVINFO.replace('\n', "\r\n")),
        DEVINFO.replace('\t', "\u{a0} ").replace('\n', "\n> "),
        format!("$ ibv_devinfo -v\n```\n{DEVINFO}{}```\nThanks", DEVINFO.replace("000", "111")),
    ] {
        assert_eq!(shown_with("--like", &pasted)?.stdout, clean.stdout, "{pasted}");
    }
    Ok(())
}

#[test]
fn a_card_that_cannot_be_read_says_why_and_starts_nothing() -> Result<()> {
    assert_refused(&shown_with("--like", "hca_id: card_0\n\tphys_port_cnt: 1\n")?, "with the -v");
    assert_refused(&shown_with("--like", &DEVINFO.replace("5000", "5,000"))?, "line 8: max_qp");
    for (card, advice) in [("conectx6", "\"connectx6\"?"), ("e810,max_sg=1", "\"max_sge\"?")] {
        assert_refused(&like(card)?.start(&["true"])?.finish(PATIENCE)?, advice);
    }
    Ok(())
}

#[test]
fn a_configuration_gives_options_and_several_devices() -> Result<()> {
    let shown = shown_with("--config", CONFIG)?;
    assert_says(&shown, &["hca_id: front", "phys_port_cnt: 2", "hca_id: back", "max_sge: 30"]);
    let (_, back) = shown.stdout.split_once("back").unwrap();
    assert!(words(back).join(" ").contains("GID[ 3]: ::ffff:127.0.0.1"), "{back}");
    Ok(())
}

#[test]
fn a_mistake_in_a_configuration_has_its_place_and_the_nearest_word() -> Result<()> {
    for (right, wrong, message) in [
        ("strict", "stirct", r#":2:1: "stirct" is not an option; did you mean "strict"?"#),
        ("\"roce\"", "\"rocee\"", r#":10:13: "rocee" is not a transport; did you mean "roce"?"#),
        ("ports", "prots", r#":6:1: "prots" is not a key of a device; did you mean "ports"?"#),
        ("ports = 2", "wire = true", ":6:1: wire is for all devices"),
        ("strict = true", "fault = [\"drop\", \"dorp\"]", ":2:18: "),
        ("back", "front", "two devices are called \"front\""),
        ("\"front\"", "front", ":5:8: "),
    ] {
        assert_refused(&shown_with("--config", &CONFIG.replace(right, wrong))?, message);
    }
    Ok(())
}
