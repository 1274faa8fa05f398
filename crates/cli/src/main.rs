//! The `catraca` command: a gateway, and the verbs that operate a policy's limits, keys and
//! balances.

mod api_keys;
mod arguments;
mod books;
mod connect;
mod held;
mod locations;
mod operate;
mod output;
mod pages;
mod passwords;
mod serve;
mod simulate;
mod tables;
mod verbs;

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use catraca_gateway::verbs::attributes::Attributes;
use catraca_gateway::verbs::verb::DONE;
use clap::{CommandFactory, Parser};
use tokio::runtime::Runtime;

use crate::arguments::{Arguments, Verb};
use crate::locations::Locations;
use crate::output::{Output, print_error};

/// The gateway allocates for each header and body, and would spend a tenth of its time in glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WRONG_USAGE: u8 = 2;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse().and_then(Arguments::checked) {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            // clap's error repeats the arguments, so it goes through `print_error`, which hides passwords.
            print_error(&error.to_string());
            return WRONG_USAGE.into();
        }
    };

    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print_error(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run(
    Arguments {
        locations,
        json,
        verb,
    }: Arguments,
) -> Result<()> {
    let output = Output { json };
    match verb {
        Verb::Check { file: Some(file) } => check(&file, output),
        Verb::Check { file: None } => check(connect::policy_file(&locations)?, output),
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "catraca", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
        Verb::Serve(flags) => serve::run(&locations, &flags),
        Verb::NewKey { keys, caller } => new_key(&locations, &keys, caller, output),
        Verb::Simulate { log } => simulate::run(connect::named_policy(&locations)?, &log, output),
        Verb::OnStore(verb) => {
            Runtime::new()?.block_on(operate::on_store(&locations, verb, output))
        }
        Verb::OnBooks(verb) => {
            Runtime::new()?.block_on(operate::on_books(&locations, verb, output))
        }
        Verb::ApiKey(verb) => {
            Runtime::new()?.block_on(operate::on_api_keys(&locations, verb, output))
        }
    }
}

fn check(file: &Path, output: Output) -> Result<()> {
    let policy = connect::policy(file)?;
    let name = file.display();
    catraca_gateway::check_policy(&policy).map_err(|error| anyhow!("{name}: {error}"))?;
    for warning in policy.warnings() {
        print_error(&format!("warning: {name}: {warning}"));
    }
    output.say(&DONE, &format!("{name} is a valid policy."))
}

fn new_key(
    locations: &Locations,
    file: &Path,
    fields: Vec<(String, String)>,
    output: Output,
) -> Result<()> {
    if let Some(policy) = connect::outline_if_any(locations)? {
        let caller = Attributes::new(fields.clone())
            .map_err(|it| anyhow!(it))?
            .to_caller();
        policy.check_caller(&caller.api_key("new").with("key_id", "new"))?;
    }
    let key = catraca_gateway::new_key(file, fields)?;
    output.say(&serde_json::json!({ "key": key }), &key)
}

/// Whether the error is a broken pipe, as when the output is piped to `head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<std::io::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
