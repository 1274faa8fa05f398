//! The `catraca` command: operates a policy's limits and keys on their store, without a deploy.

mod arguments;
mod caller;
mod connect;
mod held;
mod limits;
mod output;
mod passwords;
mod simulate;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use tokio::runtime::Runtime;

use crate::arguments::{Arguments, Place, StoreVerb, Verb};
use crate::output::{Output, complain};

const WRONG_USAGE: u8 = 2;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            // It repeats what was typed.
            complain(&error.to_string());
            return WRONG_USAGE.into();
        }
    };

    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            complain(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { place, json, verb }: Arguments) -> Result<()> {
    let output = Output { json };
    match verb {
        Verb::Check { file } => {
            for warning in connect::policy(&file)?.warnings() {
                complain(&format!("warning: {}: {warning}", file.display()));
            }
            output.done(&format!("{} is a valid policy.", file.display()))
        }
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "catraca", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
        Verb::Simulate { log } => simulate::run(connect::named_policy(&place)?, &log, output),
        Verb::OnStore(verb) => Runtime::new()?.block_on(run_on_store(&place, verb, output)),
    }
}

async fn run_on_store(place: &Place, verb: StoreVerb, output: Output) -> Result<()> {
    let gate = connect::gate(place, verb.caller()).await?;
    match verb {
        StoreVerb::Explain { caller } => limits::explain(&gate, &caller, output).await,
        StoreVerb::Reset(subject) => limits::reset(&gate, &subject, output).await,
        StoreVerb::Grant {
            subject,
            quota,
            term,
        } => limits::grant(&gate, &subject, &quota, &term, output).await,
        StoreVerb::Block { subject, term } => limits::block(&gate, &subject, &term, output).await,
        StoreVerb::Revoke(subject) => limits::revoke(&gate, &subject, output).await,
        StoreVerb::Grants => limits::grants(&gate, output).await,
        StoreVerb::Held => held::list(&gate, output).await,
        StoreVerb::Forget { id } => held::forget(&gate, &id, output).await,
        StoreVerb::Resolve { id, status, body } => {
            held::resolve(&gate, &id, status, body, output).await
        }
    }
}

/// As when the output goes to `head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<std::io::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
