//! The distribution's programs that work on iWARP, which all meet through the connection manager.

use anyhow::{Context, Result, ensure};

use crate::stock::{complains, perftest_rows};
use crate::{Outcome, Pair, Setup, cm};

/// A server and its client, and whether what they printed is good.
pub struct Case {
    pub pair: Pair,
    pub passed: fn(&Outcome) -> bool,
}

pub fn rping(options: &str) -> Case {
    let common = format!("-a {{server}} -p {{port}} -C 3 -V -v {options}");
    let pair = cm::pair(&format!("rping -s {common}"), &format!("rping -c {common}"));
    Case { pair, passed: |outcome| outcome.client.mentions("rdma-ping-2:") }
}

pub fn rdma_client() -> Case {
    let pair = cm::pair("rdma_server -s {server} -p {port}", "rdma_client -s {server} -p {port}");
    Case { pair, passed: |outcome| outcome.client.mentions("end 0") }
}

pub fn perftest(line: &str) -> Case {
    let line = format!("{line} -R -F -p {{port}}");
    let pair = cm::pair(&line, &format!("{line} {{server}}"));
    Case { pair, passed: |outcome| perftest_rows(&outcome.client.stdout).len() == 1 }
}

impl Case {
    pub fn run(&self, setup: &Setup) -> Result<()> {
        let outcome = self.pair.run(setup).with_context(|| self.pair.client.join(" "))?;
        let is_clean = !complains(&outcome.server) && !complains(&outcome.client);
        ensure!((self.passed)(&outcome) && is_clean, "{outcome}");
        Ok(())
    }
}
