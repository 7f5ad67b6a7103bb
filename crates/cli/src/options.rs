//! The command-line form of the table in `verbatim-settings`.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::io::{self, Write};

use clap::{Arg, ArgAction, ArgMatches, Command};
use verbatim_capture::CaptureFile;
use verbatim_settings::{
    CAPTURE, Definition, FAULT, LIKE, OPTIONS, REPORT, SEED, SWITCH_ON, Settings, fault,
};

use crate::error::Error;
use crate::{config, report};

/// Environment variables, by name.
pub type Variables = BTreeMap<&'static str, OsString>;

/// The options given on the command line, as the variables that carry them.
#[derive(Clone, Debug, Default)]
pub struct Options(Variables);

impl Options {
    /// The options given here laid over the inherited ones, all checked. A report that is
    /// named here starts afresh.
    pub fn variables(&self) -> Result<Variables, Error> {
        let inherited = |it: &Definition| Some((it.variable, env::var_os(it.variable)?));
        let mut variables: Variables = OPTIONS.iter().filter_map(inherited).collect();
        let given = config::expand(&self.0)?;
        variables.extend(given.clone());
        let settings = Settings::from_variables(|name| variables.get(name).cloned())?;
        if let Some(file) = settings.capture {
            CaptureFile::open(&file)?;
            variables.insert(CAPTURE, file.into());
        }
        if let Some(file) = settings.report {
            // As a full path, it survives a change of folder.
            variables.insert(REPORT, file.clone().into());
            if given.contains_key(REPORT) {
                report::begin(file, settings.faults.iter().map(|it| it.text.clone()).collect())?;
            }
        }
        if !settings.faults.is_empty() && settings.seed.is_none() {
            // One seed for the whole tree of processes.
            let seed = crate::fault::fresh_seed();
            variables.insert(SEED, seed.to_string().into());
            if !settings.quiet {
                let _ = writeln!(io::stderr(), "verbatim: repeat these faults with --seed {seed}");
            }
        }
        Ok(variables)
    }
}

fn argument(option: &'static Definition) -> Arg {
    let help = format!("{} [env: {}]", option.help, option.variable);
    let check = |text: &str| match option.variable {
        // It may name a pipe, which can be read only once.
        LIKE => Ok(text.to_owned()),
        _ => (option.apply)(&mut Settings::default(), text).map(|()| text.to_owned()),
    };
    let argument = Arg::new(option.flag).long(option.flag).help(help).value_parser(check);
    if option.variable == FAULT {
        return argument.action(ArgAction::Append).value_name(option.value_name);
    }
    // The last of a repeated option wins, so that a wrapper script's choice can be overridden.
    let argument = argument.action(ArgAction::Set).overrides_with(option.flag);
    match option.value_name {
        Some(name) => argument.value_name(name),
        None => argument.num_args(0).default_missing_value(SWITCH_ON),
    }
}

impl clap::Args for Options {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.iter().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |it: &Definition| {
            let values: Vec<_> = matches.get_many::<String>(it.flag)?.cloned().collect();
            Some((it.variable, values.join(fault::SEPARATOR).into()))
        };
        Ok(Self(OPTIONS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
