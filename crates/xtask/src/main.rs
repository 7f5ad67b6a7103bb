//! The project's tests and benchmarks.

mod bench;
mod limits;
mod packages;
mod simulator;
mod test;
mod workspace;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Install the Debian packages that the tests need
    Setup,
    /// Install what is missing, then run the tests
    Test {
        /// Run only these [default: all]
        parts: Vec<test::Part>,
    },
    /// Measure stock perftest over verbatim, beside UCX and the machine's limits
    Bench(bench::Arguments),
    /// Run the protocol on many hosts, under virtual time and seeded faults
    Sim(simulator::Arguments),
    /// Feed arbitrary bytes to the parsers, to live queue pairs and to the connection manager
    Fuzz(simulator::Arguments),
    /// Measure one limit of this machine; `bench` runs this
    #[command(hide = true)]
    Limit(limits::Arguments),
}

fn main() -> std::process::ExitCode {
    let result = match Task::parse() {
        Task::Setup => packages::install(packages::FOR_TESTS),
        Task::Test { parts } => test::run(&parts),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Sim(arguments) => simulator::run("sim", &arguments),
        Task::Fuzz(arguments) => simulator::run("fuzz", &arguments),
        Task::Limit(arguments) => limits::run(&arguments),
    };
    if let Err(error) = &result {
        eprintln!("xtask: {error:#}");
    }
    u8::from(result.is_err()).into()
}
